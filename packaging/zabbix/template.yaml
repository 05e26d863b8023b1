# For Zabbix 6.0. Made from the Prometheus rules by go test ./test/zabbix -update: do not edit.
zabbix_export:
  version: "6.0"
  groups:
    - uuid: 748ad4d098d447d492bb935c907f652f
      name: Templates/Databases
  templates:
    - uuid: c879492bd5e14eec9e8f9e9102430c81
      template: pgtempest
      name: pgtempest by Zabbix agent
      description: 'Temp tables, RAM disks and spills of PostgreSQL. On the host, run: sudo pgtempest watch --enable --listen 9792'
      groups:
        - name: Templates/Databases
      macros:
        - macro: '{$PGTEMPEST.URL}'
          value: http://127.0.0.1:9792/metrics
          description: Where the agent finds pgtempest watch.
        - macro: '{$PGTEMPEST.INTERVAL}'
          value: 15s
          description: How often it asks. Keep it under 30s, the shortest period of a trigger.
        - macro: '{$PGTEMPEST.RAM_DISK_FILLING}'
          value: "0.8"
          description: 'The threshold in: pgtempest_ram_disk_used_bytes / pgtempest_ram_disk_limit_bytes > 0.8'
        - macro: '{$PGTEMPEST.RAM_DISK_FULL}'
          value: "0.95"
          description: 'The threshold in: pgtempest_ram_disk_used_bytes / pgtempest_ram_disk_limit_bytes > 0.95'
        - macro: '{$PGTEMPEST.RAM_DISK_SHORT_OF_INODES}'
          value: "0.9"
          description: 'The threshold in: pgtempest_ram_disk_used_inodes / pgtempest_ram_disk_limit_inodes > 0.9'
        - macro: '{$PGTEMPEST.DATABASE_WAITING}'
          value: "10"
          description: 'The threshold in: pgtempest_database_busy_sessions > 10'
        - macro: '{$PGTEMPEST.DATABASE_SPILLING}'
          value: "10485760"
          description: 'The threshold in: pgtempest_database_spill_bytes_per_second > 10485760'
      items:
        - uuid: bf4c27a01a2f4b5f8c691d56851d6d51
          name: Metrics page
          key: web.page.get["{$PGTEMPEST.URL}"]
          type: ZABBIX_PASSIVE
          delay: '{$PGTEMPEST.INTERVAL}'
          history: "0"
          trends: "0"
          value_type: TEXT
          preprocessing:
            - type: REGEX
              parameters: ['(?s)# HELP pgtempest_up .*', \0]
          tags: [{tag: component, value: pgtempest}]
        - uuid: d2729e3a2abd4d4e9b8e3eb181a882c2
          name: Server answers
          key: pgtempest.up
          type: DEPENDENT
          delay: "0"
          history: 7d
          value_type: FLOAT
          master_item: {key: 'web.page.get["{$PGTEMPEST.URL}"]'}
          preprocessing:
            - type: PROMETHEUS_PATTERN
              parameters: [pgtempest_up, value, ""]
              error_handler: DISCARD_VALUE
          tags: [{tag: component, value: pgtempest}]
        - uuid: 5d601f35a62c4783a8bc98257a8ab618
          name: RAM disks can be read
          key: pgtempest.ram_disks_known
          type: DEPENDENT
          delay: "0"
          history: 7d
          value_type: FLOAT
          master_item: {key: 'web.page.get["{$PGTEMPEST.URL}"]'}
          preprocessing:
            - type: PROMETHEUS_PATTERN
              parameters: ['pgtempest_section_known{section="ram_disks"}', value, ""]
              error_handler: DISCARD_VALUE
          tags: [{tag: component, value: pgtempest}]
        - uuid: c5755a3f44944eaab929cffd8bdf60aa
          name: History is recorded
          key: pgtempest.history_recording
          type: DEPENDENT
          delay: "0"
          history: 7d
          value_type: FLOAT
          master_item: {key: 'web.page.get["{$PGTEMPEST.URL}"]'}
          preprocessing:
            - type: PROMETHEUS_PATTERN
              parameters: [pgtempest_history_recording, value, ""]
              error_handler: DISCARD_VALUE
          tags: [{tag: component, value: pgtempest}]
        - uuid: f1282190ea4e492b85d1ce4587c1eedf
          name: Available memory
          key: pgtempest.memory_available
          type: DEPENDENT
          delay: "0"
          history: 7d
          units: B
          value_type: FLOAT
          master_item: {key: 'web.page.get["{$PGTEMPEST.URL}"]'}
          preprocessing:
            - type: PROMETHEUS_PATTERN
              parameters: [pgtempest_memory_available_bytes, value, ""]
              error_handler: DISCARD_VALUE
          tags: [{tag: component, value: pgtempest}]
        - uuid: 1dfadf666e1748179704e267a31c9dcd
          name: Temp-table files in RAM
          key: pgtempest.files_in_ram
          type: DEPENDENT
          delay: "0"
          history: 7d
          value_type: FLOAT
          master_item: {key: 'web.page.get["{$PGTEMPEST.URL}"]'}
          preprocessing:
            - type: PROMETHEUS_PATTERN
              parameters: ['pgtempest_temp_table_files{place="ram"}', value, ""]
              error_handler: DISCARD_VALUE
          tags: [{tag: component, value: pgtempest}]
        - uuid: 2d8ed2eb2f3a4918ad68434f2e1a3071
          name: Temp-table files on disk
          key: pgtempest.files_on_disk
          type: DEPENDENT
          delay: "0"
          history: 7d
          value_type: FLOAT
          master_item: {key: 'web.page.get["{$PGTEMPEST.URL}"]'}
          preprocessing:
            - type: PROMETHEUS_PATTERN
              parameters: ['pgtempest_temp_table_files{place="disk"}', value, ""]
              error_handler: DISCARD_VALUE
          tags: [{tag: component, value: pgtempest}]
        - uuid: 54ddc89158ac4789866cca4d1af6c2a3
          name: Temp tables of the largest session
          key: pgtempest.largest_holder
          type: DEPENDENT
          delay: "0"
          history: 7d
          units: B
          value_type: FLOAT
          master_item: {key: 'web.page.get["{$PGTEMPEST.URL}"]'}
          preprocessing:
            - type: PROMETHEUS_PATTERN
              parameters: [pgtempest_largest_holder_bytes, value, ""]
              error_handler: DISCARD_VALUE
          tags: [{tag: component, value: pgtempest}]
        - uuid: 70a493189b3e4c959018bd06e85d44ae
          name: Spill files now
          key: pgtempest.spill_size
          type: DEPENDENT
          delay: "0"
          history: 7d
          units: B
          value_type: FLOAT
          master_item: {key: 'web.page.get["{$PGTEMPEST.URL}"]'}
          preprocessing:
            - type: PROMETHEUS_PATTERN
              parameters: [pgtempest_spill_bytes, value, ""]
              error_handler: DISCARD_VALUE
          tags: [{tag: component, value: pgtempest}]
        - uuid: 9ea102d95e394f1b877511eab3de2128
          name: Spills
          key: pgtempest.spill_rate
          type: DEPENDENT
          delay: "0"
          history: 7d
          units: Bps
          value_type: FLOAT
          master_item: {key: 'web.page.get["{$PGTEMPEST.URL}"]'}
          preprocessing:
            - type: PROMETHEUS_PATTERN
              parameters: [pgtempest_spill_bytes_per_second, value, ""]
              error_handler: DISCARD_VALUE
          tags: [{tag: component, value: pgtempest}]
        - uuid: 61cd5bfd40dc4b38b81a61e841f98184
          name: Transactions that vacuum is held back by
          key: pgtempest.oldest_snapshot
          type: DEPENDENT
          delay: "0"
          history: 7d
          value_type: FLOAT
          master_item: {key: 'web.page.get["{$PGTEMPEST.URL}"]'}
          preprocessing:
            - type: PROMETHEUS_PATTERN
              parameters: [pgtempest_oldest_snapshot_transactions, value, ""]
              error_handler: DISCARD_VALUE
          tags: [{tag: component, value: pgtempest}]
      discovery_rules:
        - uuid: 11355800a2e84218a87756c1137f7e01
          name: Databases
          key: pgtempest.database.discovery
          type: DEPENDENT
          delay: "0"
          lifetime: 30d
          master_item: {key: 'web.page.get["{$PGTEMPEST.URL}"]'}
          preprocessing:
            - type: PROMETHEUS_TO_JSON
              parameters: ['{__name__=~"^(pgtempest_database_busy_sessions|pgtempest_database_cpu_cores|pgtempest_database_spill_bytes_per_second|pgtempest_database_churn_relations_per_second|pgtempest_database_temp_table_bytes|pgtempest_database_catalog_bytes|pgtempest_database_catalog_locked)$"}']
            - type: JAVASCRIPT
              parameters: ["var found = {};\nJSON.parse(value).forEach(function (series) { found['=' + series.labels.database] = series.labels; });\nreturn JSON.stringify(Object.keys(found).sort().map(function (key) {\n  return {'{#DATABASE}': found[key].database, '{#PATH}': found[key].path, '{#ID}': found[key].id};\n}));"]
            - type: DISCARD_UNCHANGED_HEARTBEAT
              parameters: [1h]
          item_prototypes:
            - uuid: 36aee8ae834d4c8ab79e3d1cc1bf1a42
              name: 'Database {#DATABASE}: server time'
              key: pgtempest.database.busy_sessions["{#DATABASE}"]
              type: DEPENDENT
              delay: "0"
              history: 7d
              units: '!sessions'
              value_type: FLOAT
              master_item: {key: 'web.page.get["{$PGTEMPEST.URL}"]'}
              preprocessing:
                - type: PROMETHEUS_PATTERN
                  parameters: ['pgtempest_database_busy_sessions{database="{#DATABASE}"}', value, ""]
                  error_handler: DISCARD_VALUE
              tags: [{tag: component, value: pgtempest}, {tag: database, value: '{#DATABASE}'}]
            - uuid: 9606a3de767e4dfeb58585873f0fac68
              name: 'Database {#DATABASE}: CPU'
              key: pgtempest.database.cpu["{#DATABASE}"]
              type: DEPENDENT
              delay: "0"
              history: 7d
              units: '!cores'
              value_type: FLOAT
              master_item: {key: 'web.page.get["{$PGTEMPEST.URL}"]'}
              preprocessing:
                - type: PROMETHEUS_PATTERN
                  parameters: ['pgtempest_database_cpu_cores{database="{#DATABASE}"}', value, ""]
                  error_handler: DISCARD_VALUE
              tags: [{tag: component, value: pgtempest}, {tag: database, value: '{#DATABASE}'}]
            - uuid: 6a60a5d12db74e35a1bcca9d8cf009e1
              name: 'Database {#DATABASE}: spills'
              key: pgtempest.database.spill_rate["{#DATABASE}"]
              type: DEPENDENT
              delay: "0"
              history: 7d
              units: Bps
              value_type: FLOAT
              master_item: {key: 'web.page.get["{$PGTEMPEST.URL}"]'}
              preprocessing:
                - type: PROMETHEUS_PATTERN
                  parameters: ['pgtempest_database_spill_bytes_per_second{database="{#DATABASE}"}', value, ""]
                  error_handler: DISCARD_VALUE
              tags: [{tag: component, value: pgtempest}, {tag: database, value: '{#DATABASE}'}]
            - uuid: 170fe626bd144241b732855eceddc4b9
              name: 'Database {#DATABASE}: temp relations created or truncated'
              key: pgtempest.database.churn["{#DATABASE}"]
              type: DEPENDENT
              delay: "0"
              history: 7d
              units: '!/s'
              value_type: FLOAT
              master_item: {key: 'web.page.get["{$PGTEMPEST.URL}"]'}
              preprocessing:
                - type: PROMETHEUS_PATTERN
                  parameters: ['pgtempest_database_churn_relations_per_second{database="{#DATABASE}"}', value, ""]
                  error_handler: DISCARD_VALUE
              tags: [{tag: component, value: pgtempest}, {tag: database, value: '{#DATABASE}'}]
            - uuid: e6f25a3793864fc09e7afdef9d92f1a0
              name: 'Database {#DATABASE}: temp tables in RAM'
              key: pgtempest.database.bytes_in_ram["{#DATABASE}"]
              type: DEPENDENT
              delay: "0"
              history: 7d
              units: B
              value_type: FLOAT
              master_item: {key: 'web.page.get["{$PGTEMPEST.URL}"]'}
              preprocessing:
                - type: PROMETHEUS_PATTERN
                  parameters: ['pgtempest_database_temp_table_bytes{database="{#DATABASE}", place="ram"}', value, ""]
                  error_handler: DISCARD_VALUE
              tags: [{tag: component, value: pgtempest}, {tag: database, value: '{#DATABASE}'}]
            - uuid: e6245695f40d455abee8e3ec413bce40
              name: 'Database {#DATABASE}: temp tables on disk'
              key: pgtempest.database.bytes_on_disk["{#DATABASE}"]
              type: DEPENDENT
              delay: "0"
              history: 7d
              units: B
              value_type: FLOAT
              master_item: {key: 'web.page.get["{$PGTEMPEST.URL}"]'}
              preprocessing:
                - type: PROMETHEUS_PATTERN
                  parameters: ['pgtempest_database_temp_table_bytes{database="{#DATABASE}", place="disk"}', value, ""]
                  error_handler: DISCARD_VALUE
              tags: [{tag: component, value: pgtempest}, {tag: database, value: '{#DATABASE}'}]
            - uuid: 0d7ced25563049aea143248fe01a8de6
              name: 'Database {#DATABASE}: size of the catalogs'
              key: pgtempest.database.catalog_size["{#DATABASE}"]
              type: DEPENDENT
              delay: "0"
              history: 7d
              units: B
              value_type: FLOAT
              master_item: {key: 'web.page.get["{$PGTEMPEST.URL}"]'}
              preprocessing:
                - type: PROMETHEUS_PATTERN
                  parameters: ['pgtempest_database_catalog_bytes{database="{#DATABASE}"}', value, ""]
                  error_handler: DISCARD_VALUE
              tags: [{tag: component, value: pgtempest}, {tag: database, value: '{#DATABASE}'}]
            - uuid: 6119aedc34d54fc3a5a6b3cb5ff19422
              name: 'Database {#DATABASE}: a catalog is seen locked'
              key: pgtempest.database.catalog_locked["{#DATABASE}"]
              type: DEPENDENT
              delay: "0"
              history: 7d
              value_type: FLOAT
              master_item: {key: 'web.page.get["{$PGTEMPEST.URL}"]'}
              preprocessing:
                - type: PROMETHEUS_PATTERN
                  parameters: ['pgtempest_database_catalog_locked{database="{#DATABASE}"}', value, ""]
                  error_handler: CUSTOM_VALUE
                  error_handler_params: "0"
              tags: [{tag: component, value: pgtempest}, {tag: database, value: '{#DATABASE}'}]
          trigger_prototypes:
            - uuid: 1cdc913d8dcf4184ba92f7504e5583ac
              name: A lock on a catalog keeps everybody out of {#DATABASE} on {HOST.NAME}
              expression: min(/pgtempest/pgtempest.database.catalog_locked["{#DATABASE}"],30s)=1 and count(/pgtempest/pgtempest.database.catalog_locked["{#DATABASE}"],1h:now-30s)>0 and nodata(/pgtempest/pgtempest.database.catalog_locked["{#DATABASE}"],5m)=0
              priority: HIGH
              description: Run sudo pgtempest doctor to see who holds it.
              tags: [{tag: alert, value: PgtempestDatabaseStalled}]
            - uuid: 01fa9a3fddc740819fe6f30c4d10e844
              name: Many sessions of {#DATABASE} on {HOST.NAME} are busy, and most of their time is waiting
              expression: min(/pgtempest/pgtempest.database.busy_sessions["{#DATABASE}"],10m)>{$PGTEMPEST.DATABASE_WAITING} and min(/pgtempest/pgtempest.database.busy_sessions["{#DATABASE}"],10m)>4*max(/pgtempest/pgtempest.database.cpu["{#DATABASE}"],10m) and count(/pgtempest/pgtempest.database.busy_sessions["{#DATABASE}"],1h:now-10m)>0 and nodata(/pgtempest/pgtempest.database.busy_sessions["{#DATABASE}"],5m)=0
              priority: WARNING
              description: Run sudo pgtempest doctor to see whether temp tables or spills are the cause.
              tags: [{tag: alert, value: PgtempestDatabaseWaiting}]
            - uuid: 936831ddcd4b404b85bdafb869ed2e32
              name: Sorts and hashes of {#DATABASE} on {HOST.NAME} keep spilling to disk
              expression: min(/pgtempest/pgtempest.database.spill_rate["{#DATABASE}"],15m)>{$PGTEMPEST.DATABASE_SPILLING} and count(/pgtempest/pgtempest.database.spill_rate["{#DATABASE}"],1h:now-15m)>0 and nodata(/pgtempest/pgtempest.database.spill_rate["{#DATABASE}"],5m)=0
              priority: INFO
              description: Run sudo pgtempest fix spilling --dry-run to see the cure.
              tags: [{tag: alert, value: PgtempestDatabaseSpilling}]
        - uuid: ae19a51a7ed948c591c7f0dcc709630b
          name: RAM disks
          key: pgtempest.ram_disk.discovery
          type: DEPENDENT
          delay: "0"
          lifetime: 30d
          master_item: {key: 'web.page.get["{$PGTEMPEST.URL}"]'}
          preprocessing:
            - type: PROMETHEUS_TO_JSON
              parameters: ['{__name__=~"^(pgtempest_ram_disk_used_bytes|pgtempest_ram_disk_size_bytes|pgtempest_ram_disk_set_size_bytes|pgtempest_ram_disk_limit_bytes|pgtempest_ram_disk_used_inodes|pgtempest_ram_disk_limit_inodes)$"}']
            - type: JAVASCRIPT
              parameters: ["var found = {};\nJSON.parse(value).forEach(function (series) { found['=' + series.labels.path] = series.labels; });\nreturn JSON.stringify(Object.keys(found).sort().map(function (key) {\n  return {'{#DATABASE}': found[key].database, '{#PATH}': found[key].path, '{#ID}': found[key].id};\n}));"]
            - type: DISCARD_UNCHANGED_HEARTBEAT
              parameters: [1h]
          item_prototypes:
            - uuid: b844e8ef43cd4371a5b2938ea0767500
              name: 'RAM disk {#DATABASE}: used'
              key: pgtempest.ram_disk.used["{#PATH}"]
              type: DEPENDENT
              delay: "0"
              history: 7d
              units: B
              value_type: FLOAT
              master_item: {key: 'web.page.get["{$PGTEMPEST.URL}"]'}
              preprocessing:
                - type: PROMETHEUS_PATTERN
                  parameters: ['pgtempest_ram_disk_used_bytes{path="{#PATH}"}', value, ""]
                  error_handler: DISCARD_VALUE
              tags: [{tag: component, value: pgtempest}, {tag: ram_disk, value: '{#DATABASE}'}]
            - uuid: 04cb62c1eafe4f52854646ea1836d7bd
              name: 'RAM disk {#DATABASE}: size now'
              key: pgtempest.ram_disk.size["{#PATH}"]
              type: DEPENDENT
              delay: "0"
              history: 7d
              units: B
              value_type: FLOAT
              master_item: {key: 'web.page.get["{$PGTEMPEST.URL}"]'}
              preprocessing:
                - type: PROMETHEUS_PATTERN
                  parameters: ['pgtempest_ram_disk_size_bytes{path="{#PATH}"}', value, ""]
                  error_handler: DISCARD_VALUE
              tags: [{tag: component, value: pgtempest}, {tag: ram_disk, value: '{#DATABASE}'}]
            - uuid: 57c5f464365d4cbeae68a136c64b3453
              name: 'RAM disk {#DATABASE}: set size'
              key: pgtempest.ram_disk.set_size["{#PATH}"]
              type: DEPENDENT
              delay: "0"
              history: 7d
              units: B
              value_type: FLOAT
              master_item: {key: 'web.page.get["{$PGTEMPEST.URL}"]'}
              preprocessing:
                - type: PROMETHEUS_PATTERN
                  parameters: ['pgtempest_ram_disk_set_size_bytes{path="{#PATH}"}', value, ""]
                  error_handler: DISCARD_VALUE
              tags: [{tag: component, value: pgtempest}, {tag: ram_disk, value: '{#DATABASE}'}]
            - uuid: d7576860fa934ab2ac84135423fd8577
              name: 'RAM disk {#DATABASE}: largest size'
              key: pgtempest.ram_disk.limit["{#PATH}"]
              type: DEPENDENT
              delay: "0"
              history: 7d
              units: B
              value_type: FLOAT
              master_item: {key: 'web.page.get["{$PGTEMPEST.URL}"]'}
              preprocessing:
                - type: PROMETHEUS_PATTERN
                  parameters: ['pgtempest_ram_disk_limit_bytes{path="{#PATH}"}', value, ""]
                  error_handler: DISCARD_VALUE
              tags: [{tag: component, value: pgtempest}, {tag: ram_disk, value: '{#DATABASE}'}]
            - uuid: 946801eb8c6e40fb8802c1af370b8189
              name: 'RAM disk {#DATABASE}: used inodes'
              key: pgtempest.ram_disk.used_inodes["{#PATH}"]
              type: DEPENDENT
              delay: "0"
              history: 7d
              value_type: FLOAT
              master_item: {key: 'web.page.get["{$PGTEMPEST.URL}"]'}
              preprocessing:
                - type: PROMETHEUS_PATTERN
                  parameters: ['pgtempest_ram_disk_used_inodes{path="{#PATH}"}', value, ""]
                  error_handler: DISCARD_VALUE
              tags: [{tag: component, value: pgtempest}, {tag: ram_disk, value: '{#DATABASE}'}]
            - uuid: 8d56249e93554b53a74fcfead0f2a166
              name: 'RAM disk {#DATABASE}: most inodes'
              key: pgtempest.ram_disk.limit_inodes["{#PATH}"]
              type: DEPENDENT
              delay: "0"
              history: 7d
              value_type: FLOAT
              master_item: {key: 'web.page.get["{$PGTEMPEST.URL}"]'}
              preprocessing:
                - type: PROMETHEUS_PATTERN
                  parameters: ['pgtempest_ram_disk_limit_inodes{path="{#PATH}"}', value, ""]
                  error_handler: DISCARD_VALUE
              tags: [{tag: component, value: pgtempest}, {tag: ram_disk, value: '{#DATABASE}'}]
          trigger_prototypes:
            - uuid: 76e0494acb354710ad2307d42b536372
              name: The RAM disk of {#DATABASE} on {HOST.NAME} holds most of what it can
              expression: min(/pgtempest/pgtempest.ram_disk.used["{#PATH}"],1m)/max(/pgtempest/pgtempest.ram_disk.limit["{#PATH}"],1m)>{$PGTEMPEST.RAM_DISK_FILLING} and count(/pgtempest/pgtempest.ram_disk.used["{#PATH}"],1h:now-1m)>0 and nodata(/pgtempest/pgtempest.ram_disk.used["{#PATH}"],5m)=0
              priority: WARNING
              description: Run sudo pgtempest doctor to see who holds the space.
              tags: [{tag: alert, value: PgtempestRAMDiskFilling}]
            - uuid: 92eb747b257f41f78acbbab0b3a22277
              name: The RAM disk of {#DATABASE} on {HOST.NAME} is nearly full and cannot grow
              expression: last(/pgtempest/pgtempest.ram_disk.used["{#PATH}"])/last(/pgtempest/pgtempest.ram_disk.limit["{#PATH}"])>{$PGTEMPEST.RAM_DISK_FULL} and nodata(/pgtempest/pgtempest.ram_disk.used["{#PATH}"],5m)=0
              priority: HIGH
              description: Temp-table work is about to fail in every session. Run sudo pgtempest fix ram-disk-filling.
              tags: [{tag: alert, value: PgtempestRAMDiskFull}]
            - uuid: 204b117f961e4d07928b709ac303b35e
              name: The RAM disk of {#DATABASE} on {HOST.NAME} is running out of inodes
              expression: last(/pgtempest/pgtempest.ram_disk.used_inodes["{#PATH}"])/last(/pgtempest/pgtempest.ram_disk.limit_inodes["{#PATH}"])>{$PGTEMPEST.RAM_DISK_SHORT_OF_INODES} and nodata(/pgtempest/pgtempest.ram_disk.used_inodes["{#PATH}"],5m)=0
              priority: HIGH
              description: CREATE and TRUNCATE of temp tables are about to fail. Run sudo pgtempest fix ram-disk-filling.
              tags: [{tag: alert, value: PgtempestRAMDiskShortOfInodes}]
            - uuid: da6173ab02614e8b832741ffb975c48f
              name: The RAM disk of {#DATABASE} on {HOST.NAME} has been above its set size for six hours
              expression: min(/pgtempest/pgtempest.ram_disk.size["{#PATH}"],6h)>max(/pgtempest/pgtempest.ram_disk.set_size["{#PATH}"],6h) and count(/pgtempest/pgtempest.ram_disk.size["{#PATH}"],1h:now-6h)>0 and nodata(/pgtempest/pgtempest.ram_disk.size["{#PATH}"],5m)=0
              priority: INFO
              description: A reboot takes it back. Give it a larger size with sudo pgtempest setup --size.
              tags: [{tag: alert, value: PgtempestRAMDiskStaysGrown}]
        - uuid: a786f61e6f594123b3fe2720bac922a6
          name: Findings
          key: pgtempest.finding.discovery
          type: DEPENDENT
          delay: "0"
          lifetime: 30d
          master_item: {key: 'web.page.get["{$PGTEMPEST.URL}"]'}
          preprocessing:
            - type: PROMETHEUS_TO_JSON
              parameters: ['{__name__=~"^(pgtempest_finding)$"}']
            - type: JAVASCRIPT
              parameters: ["var found = {};\nJSON.parse(value).forEach(function (series) { found['=' + series.labels.id] = series.labels; });\nreturn JSON.stringify(Object.keys(found).sort().map(function (key) {\n  return {'{#DATABASE}': found[key].database, '{#PATH}': found[key].path, '{#ID}': found[key].id};\n}));"]
            - type: DISCARD_UNCHANGED_HEARTBEAT
              parameters: [1h]
          item_prototypes:
            - uuid: c61b134d546b4c089b75e656a3d23678
              name: 'Finding {#ID}: critical'
              key: pgtempest.finding.critical["{#ID}"]
              type: DEPENDENT
              delay: "0"
              history: 7d
              value_type: FLOAT
              master_item: {key: 'web.page.get["{$PGTEMPEST.URL}"]'}
              preprocessing:
                - type: PROMETHEUS_PATTERN
                  parameters: ['pgtempest_finding{id="{#ID}", severity="critical"}', value, ""]
                  error_handler: CUSTOM_VALUE
                  error_handler_params: "0"
              tags: [{tag: component, value: pgtempest}, {tag: finding, value: '{#ID}'}]
            - uuid: 4abdf5562b55419486be2d63529ab152
              name: 'Finding {#ID}: warning'
              key: pgtempest.finding.warning["{#ID}"]
              type: DEPENDENT
              delay: "0"
              history: 7d
              value_type: FLOAT
              master_item: {key: 'web.page.get["{$PGTEMPEST.URL}"]'}
              preprocessing:
                - type: PROMETHEUS_PATTERN
                  parameters: ['pgtempest_finding{id="{#ID}", severity="warning", id!="ram-disk-filling"}', value, ""]
                  error_handler: CUSTOM_VALUE
                  error_handler_params: "0"
              tags: [{tag: component, value: pgtempest}, {tag: finding, value: '{#ID}'}]
          trigger_prototypes:
            - uuid: a3b0b718b53349cb960c4d81ebad1141
              name: '{#ID} on {HOST.NAME}'
              expression: min(/pgtempest/pgtempest.finding.critical["{#ID}"],30s)=1 and count(/pgtempest/pgtempest.finding.critical["{#ID}"],1h:now-30s)>0 and nodata(/pgtempest/pgtempest.finding.critical["{#ID}"],5m)=0
              priority: HIGH
              description: Run sudo pgtempest doctor for the evidence and the remedy.
              tags: [{tag: alert, value: PgtempestCriticalFinding}]
            - uuid: 921851fe720c464681f72dc53921e034
              name: '{#ID} on {HOST.NAME}'
              expression: min(/pgtempest/pgtempest.finding.warning["{#ID}"],15m)=1 and count(/pgtempest/pgtempest.finding.warning["{#ID}"],1h:now-15m)>0 and nodata(/pgtempest/pgtempest.finding.warning["{#ID}"],5m)=0
              priority: WARNING
              description: Run sudo pgtempest doctor for the evidence and the remedy.
              tags: [{tag: alert, value: PgtempestLastingWarning}]
  triggers:
    - uuid: f111cbc331364b26ae24950708c39170
      name: pgtempest watch on {HOST.NAME} does not answer
      expression: nodata(/pgtempest/pgtempest.up,2m)=1
      priority: WARNING
      description: If it has stopped, no RAM disk there grows. Run systemctl status 'pgtempest-watch@*'.
      tags: [{tag: alert, value: PgtempestDown}]
    - uuid: 25b4945ba99942c0b8866641583c25ad
      name: pgtempest watch on {HOST.NAME} cannot see its server or the RAM disks
      expression: (max(/pgtempest/pgtempest.up,5m)=0 or max(/pgtempest/pgtempest.ram_disks_known,5m)=0) and count(/pgtempest/pgtempest.up,1h:now-5m)>0 and nodata(/pgtempest/pgtempest.up,5m)=0
      priority: WARNING
      description: Other alerts may stay silent meanwhile. Run sudo pgtempest status for the reason.
      tags: [{tag: alert, value: PgtempestBlind}]
    - uuid: 12f11af416804e45abdb9c08179f2096
      name: pgtempest watch on {HOST.NAME} records no history
      expression: max(/pgtempest/pgtempest.history_recording,10m)=0 and min(/pgtempest/pgtempest.up,10m)=1 and count(/pgtempest/pgtempest.history_recording,1h:now-10m)>0 and nodata(/pgtempest/pgtempest.history_recording,5m)=0
      priority: WARNING
      description: Its state directory may be on a full disk. The service's log has the reason.
      tags: [{tag: alert, value: PgtempestHistoryNotRecorded}]
