# scripts/dist stages the files and runs nfpm from the staging directory.
name: pgtempest
arch: ${ARCH}
version: ${VERSION}
version_schema: none
section: database
maintainer: The pgtempest authors
license: PostgreSQL
description: |
  Console for PostgreSQL servers that are drowning in temporary tables
  Shows temp-table files, RAM disk fill, catalog bloat and waits live, and moves
  temp tables to a RAM disk with no restart.
contents:
  - {src: pgtempest, dst: /usr/bin/pgtempest, file_info: {mode: 0755}}
  - {src: pgtempest.1.gz, dst: /usr/share/man/man1/pgtempest.1.gz}
  - {src: completion.bash, dst: /usr/share/bash-completion/completions/pgtempest}
  - {src: completion.fish, dst: /usr/share/fish/vendor_completions.d/pgtempest.fish}
  - {src: completion.zsh, dst: /usr/share/zsh/vendor-completions/_pgtempest, packager: deb}
  - {src: completion.zsh, dst: /usr/share/zsh/site-functions/_pgtempest, packager: rpm}
  - {src: pgtempest-watch@.service, dst: /usr/lib/systemd/system/pgtempest-watch@.service}
  - {src: doc, dst: /usr/share/doc/pgtempest, type: tree}
scripts:
  postinstall: postinstall
  preremove: preremove
