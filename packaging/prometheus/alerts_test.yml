# promtool test rules alerts_test.yml. Each alert is checked just before it is due, and when it is.
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - name: watch stops
    interval: 1m
    input_series:
      - {series: 'up{job="pgtempest", instance="db1"}', values: 1 0x9}
      - {series: 'up{job="node", instance="db1"}', values: 0x9}
    alert_rule_test:
      - {alertname: PgtempestDown, eval_time: 2m}
      - alertname: PgtempestDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: {job: pgtempest, instance: db1, severity: warning}
            exp_annotations:
              summary: "pgtempest watch on db1 does not answer"
              description: "If it has stopped, no RAM disk there grows. Run systemctl status 'pgtempest-watch@*'."

  - name: a server stops, and another's files cannot be read
    interval: 1m
    input_series:
      - {series: 'pgtempest_up{instance="db1"}', values: 1 0x20}
      - {series: 'pgtempest_section_known{instance="db1", section="ram_disks"}', values: 1 0x20}
      - {series: 'pgtempest_history_recording{instance="db1"}', values: 1 0x20}
      - {series: 'pgtempest_up{instance="db2"}', values: 1x20}
      - {series: 'pgtempest_section_known{instance="db2", section="ram_disks"}', values: 1 0x20}
      - {series: 'pgtempest_history_recording{instance="db2"}', values: 1 0x20}
    alert_rule_test:
      - {alertname: PgtempestBlind, eval_time: 5m}
      - alertname: PgtempestBlind
        eval_time: 6m
        exp_alerts:
          - exp_labels: {instance: db1, severity: warning}
            exp_annotations:
              summary: "pgtempest watch on db1 cannot see its server or the RAM disks"
              description: "Other alerts may stay silent meanwhile. Run sudo pgtempest status for the reason."
          - exp_labels: {instance: db2, section: ram_disks, severity: warning}
            exp_annotations:
              summary: "pgtempest watch on db2 cannot see its server or the RAM disks"
              description: "Other alerts may stay silent meanwhile. Run sudo pgtempest status for the reason."
      - {alertname: PgtempestHistoryNotRecorded, eval_time: 10m}
      - alertname: PgtempestHistoryNotRecorded
        eval_time: 11m
        exp_alerts:
          - exp_labels: {instance: db2, severity: warning}
            exp_annotations:
              summary: "pgtempest watch on db2 records no history"
              description: "Its state directory may be on a full disk. The service's log has the reason."

  - name: a RAM disk grows to its ceiling and fills
    interval: 1m
    input_series:
      - {series: 'pgtempest_ram_disk_used_bytes{instance="db1", database="erp"}', values: 99 850 850 960}
      - {series: 'pgtempest_ram_disk_size_bytes{instance="db1", database="erp"}', values: 100 1000x400}
      - {series: 'pgtempest_ram_disk_set_size_bytes{instance="db1", database="erp"}', values: 100x400}
      - {series: 'pgtempest_ram_disk_limit_bytes{instance="db1", database="erp"}', values: 1000x400}
      - {series: 'pgtempest_ram_disk_used_inodes{instance="db1", database="erp"}', values: 90 91}
      - {series: 'pgtempest_ram_disk_limit_inodes{instance="db1", database="erp"}', values: 100 100}
    alert_rule_test:
      - {alertname: PgtempestRAMDiskFilling, eval_time: 1m}
      - alertname: PgtempestRAMDiskFilling
        eval_time: 2m
        exp_alerts:
          - exp_labels: {instance: db1, database: erp, severity: warning}
            exp_annotations:
              summary: "The RAM disk of erp on db1 holds 85% of what it can"
              description: "Run sudo pgtempest doctor to see who holds the space."
      - {alertname: PgtempestRAMDiskFull, eval_time: 2m}
      - alertname: PgtempestRAMDiskFull
        eval_time: 3m
        exp_alerts:
          - exp_labels: {instance: db1, database: erp, severity: critical}
            exp_annotations:
              summary: "The RAM disk of erp on db1 is nearly full and cannot grow"
              description: "Temp-table work is about to fail in every session. Run sudo pgtempest fix ram-disk-filling."
      - {alertname: PgtempestRAMDiskShortOfInodes, eval_time: 0m}
      - alertname: PgtempestRAMDiskShortOfInodes
        eval_time: 1m
        exp_alerts:
          - exp_labels: {instance: db1, database: erp, severity: critical}
            exp_annotations:
              summary: "The RAM disk of erp on db1 is running out of inodes"
              description: "CREATE and TRUNCATE of temp tables are about to fail. Run sudo pgtempest fix ram-disk-filling."
      - {alertname: PgtempestRAMDiskStaysGrown, eval_time: 6h}
      - alertname: PgtempestRAMDiskStaysGrown
        eval_time: 6h1m
        exp_alerts:
          - exp_labels: {instance: db1, database: erp, severity: info}
            exp_annotations:
              summary: "The RAM disk of erp on db1 has been above its set size for six hours"
              description: "A reboot takes it back. Give it a larger size with sudo pgtempest setup --size."

  - name: findings
    interval: 1m
    input_series:
      - {series: 'pgtempest_finding{instance="db1", id="permanent-in-ram", severity="critical"}', values: 1x20}
      - {series: 'pgtempest_finding{instance="db1", id="temp-on-disk", severity="warning"}', values: 1x20}
      - {series: 'pgtempest_finding{instance="db1", id="ram-disk-filling", severity="warning"}', values: 1x20}
    alert_rule_test:
      - {alertname: PgtempestCriticalFinding, eval_time: 0m}
      - alertname: PgtempestCriticalFinding
        eval_time: 1m
        exp_alerts:
          - exp_labels: {instance: db1, id: permanent-in-ram, severity: critical}
            exp_annotations:
              summary: "permanent-in-ram on db1"
              description: "Run sudo pgtempest doctor for the evidence and the remedy."
      - {alertname: PgtempestLastingWarning, eval_time: 14m}
      - alertname: PgtempestLastingWarning
        eval_time: 15m
        exp_alerts:
          - exp_labels: {instance: db1, id: temp-on-disk, severity: warning}
            exp_annotations:
              summary: "temp-on-disk on db1"
              description: "Run sudo pgtempest doctor for the evidence and the remedy."

  - name: a database stalls
    interval: 1m
    input_series:
      - {series: 'pgtempest_database_catalog_locked{instance="db1", database="crm"}', values: 1x5}
    alert_rule_test:
      - {alertname: PgtempestDatabaseStalled, eval_time: 0m}
      - alertname: PgtempestDatabaseStalled
        eval_time: 1m
        exp_alerts:
          - exp_labels: {instance: db1, database: crm, severity: critical}
            exp_annotations:
              summary: "A lock on a catalog keeps everybody out of crm on db1"
              description: "Run sudo pgtempest doctor to see who holds it."

  - name: erp waits and spills, crm works hard, and zup is quiet
    interval: 1m
    input_series:
      - {series: 'pgtempest_database_busy_sessions{instance="db1", database="erp"}', values: 40x20}
      - {series: 'pgtempest_database_cpu_cores{instance="db1", database="erp"}', values: 5x20}
      - {series: 'pgtempest_database_spill_bytes_per_second{instance="db1", database="erp"}', values: 20000000x20}
      - {series: 'pgtempest_database_busy_sessions{instance="db1", database="crm"}', values: 40x20}
      - {series: 'pgtempest_database_cpu_cores{instance="db1", database="crm"}', values: 30x20}
      - {series: 'pgtempest_database_spill_bytes_per_second{instance="db1", database="crm"}', values: 20000000x5 0x15}
      - {series: 'pgtempest_database_busy_sessions{instance="db1", database="zup"}', values: 2x20}
      - {series: 'pgtempest_database_cpu_cores{instance="db1", database="zup"}', values: 0x20}
    alert_rule_test:
      - {alertname: PgtempestDatabaseWaiting, eval_time: 9m}
      - alertname: PgtempestDatabaseWaiting
        eval_time: 10m
        exp_alerts:
          - exp_labels: {instance: db1, database: erp, severity: warning}
            exp_annotations:
              summary: "Many sessions of erp on db1 are busy, and most of their time is waiting"
              description: "Run sudo pgtempest doctor to see whether temp tables or spills are the cause."
      - {alertname: PgtempestDatabaseSpilling, eval_time: 14m}
      - alertname: PgtempestDatabaseSpilling
        eval_time: 15m
        exp_alerts:
          - exp_labels: {instance: db1, database: erp, severity: info}
            exp_annotations:
              summary: "Sorts and hashes of erp on db1 keep spilling to disk"
              description: "Run sudo pgtempest fix spilling --dry-run to see the cure."
