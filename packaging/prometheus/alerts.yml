# Alerts for pgtempest watch --listen. They expect the scrape job to be named pgtempest.
# The Zabbix triggers are made from them: after a change, run go test ./test/zabbix -update.
groups:
  - name: pgtempest
    rules:
      - alert: PgtempestDown
        expr: up{job="pgtempest"} == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "pgtempest watch on {{ $labels.instance }} does not answer"
          description: "If it has stopped, no RAM disk there grows. Run systemctl status 'pgtempest-watch@*'."

      - alert: PgtempestBlind
        expr: pgtempest_up == 0 or ignoring (section) pgtempest_section_known{section="ram_disks"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "pgtempest watch on {{ $labels.instance }} cannot see its server or the RAM disks"
          description: "Other alerts may stay silent meanwhile. Run sudo pgtempest status for the reason."

      - alert: PgtempestRAMDiskFilling
        expr: pgtempest_ram_disk_used_bytes / pgtempest_ram_disk_limit_bytes > 0.8
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "The RAM disk of {{ $labels.database }} on {{ $labels.instance }} holds {{ $value | humanizePercentage }} of what it can"
          description: "Run sudo pgtempest doctor to see who holds the space."

      - alert: PgtempestRAMDiskFull
        expr: pgtempest_ram_disk_used_bytes / pgtempest_ram_disk_limit_bytes > 0.95
        labels: {severity: critical}
        annotations:
          summary: "The RAM disk of {{ $labels.database }} on {{ $labels.instance }} is nearly full and cannot grow"
          description: "Temp-table work is about to fail in every session. Run sudo pgtempest fix ram-disk-filling."

      - alert: PgtempestRAMDiskShortOfInodes
        expr: pgtempest_ram_disk_used_inodes / pgtempest_ram_disk_limit_inodes > 0.9
        labels: {severity: critical}
        annotations:
          summary: "The RAM disk of {{ $labels.database }} on {{ $labels.instance }} is running out of inodes"
          description: "CREATE and TRUNCATE of temp tables are about to fail. Run sudo pgtempest fix ram-disk-filling."

      - alert: PgtempestRAMDiskStaysGrown
        expr: pgtempest_ram_disk_size_bytes > pgtempest_ram_disk_set_size_bytes
        for: 6h
        labels: {severity: info}
        annotations:
          summary: "The RAM disk of {{ $labels.database }} on {{ $labels.instance }} has been above its set size for six hours"
          description: "A reboot takes it back. Give it a larger size with sudo pgtempest setup --size."

      - alert: PgtempestDatabaseStalled
        expr: pgtempest_database_catalog_locked == 1
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "A lock on a catalog keeps everybody out of {{ $labels.database }} on {{ $labels.instance }}"
          description: "Run sudo pgtempest doctor to see who holds it."

      # Server time alone says little without the size of the host, so this compares it with the CPU that the sessions get.
      - alert: PgtempestDatabaseWaiting
        expr: pgtempest_database_busy_sessions > 10 and pgtempest_database_busy_sessions > 4 * pgtempest_database_cpu_cores
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Many sessions of {{ $labels.database }} on {{ $labels.instance }} are busy, and most of their time is waiting"
          description: "Run sudo pgtempest doctor to see whether temp tables or spills are the cause."

      # This names the database. The warning comes from the finding.
      - alert: PgtempestDatabaseSpilling
        expr: pgtempest_database_spill_bytes_per_second > 10485760
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "Sorts and hashes of {{ $labels.database }} on {{ $labels.instance }} keep spilling to disk"
          description: "Run sudo pgtempest fix spilling --dry-run to see the cure."

      - alert: PgtempestCriticalFinding
        expr: pgtempest_finding{severity="critical"}
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.id }} on {{ $labels.instance }}"
          description: "Run sudo pgtempest doctor for the evidence and the remedy."

      - alert: PgtempestLastingWarning
        expr: pgtempest_finding{severity="warning", id!="ram-disk-filling"}
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.id }} on {{ $labels.instance }}"
          description: "Run sudo pgtempest doctor for the evidence and the remedy."

      - alert: PgtempestHistoryNotRecorded
        expr: pgtempest_history_recording == 0 and pgtempest_up == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "pgtempest watch on {{ $labels.instance }} records no history"
          description: "Its state directory may be on a full disk. The service's log has the reason."
