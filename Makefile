# Servers and linters that the system lacks go here. The postgres account must be able to read it.
export PGTEMPEST_TOOLS ?= $(if $(filter 0,$(shell id -u)),/opt/pgtempest-test,$(HOME)/.cache/pgtempest-test)

NEWEST := 18
MAJORS := 13 14 15 16 17 $(NEWEST)
TEST_PACKAGES := gcc libc6-dev pgbouncer e2fsprogs prometheus openssh-server openssh-client sudo tmux screen pgpool2

# The latest tag, and the number of commits since.
export VERSION ?= $(shell git describe --tags --long --match 'v*' 2>/dev/null | sed -E 's/^v(.*)-([0-9]+)-g.*/\1+\2/; s/\+0$$//' | grep . || echo 0.0.0+$$(git rev-list --count HEAD))
export LDFLAGS := -s -w -X 'main.release=$(VERSION), commit $(shell git describe --always --dirty --abbrev=12 --exclude '*')'
# The tests mostly wait for servers, so more of them run at once than there are cores. With many more, their loads starve.
GO_TEST := go test -count=1 -p 2 -parallel 4 -timeout 14m
SLOW_TEST := go test -count=1 -parallel 4 -timeout 30m -tags slow

.PHONY: bench bench-gain bench-soak bench-spills build demo dist lint test test-blind test-boot test-chores test-deps test-dist test-ha test-profile test-proof test-regress test-slow test-verdicts test-versions test-zabbix

build:
	CGO_ENABLED=0 go build -trimpath -ldflags "$$LDFLAGS" -o bin/pgtempest ./cmd/pgtempest

demo: build
	@bindir=$$(scripts/postgres-bindir) && PGTEMPEST_BINDIR=$$bindir bin/pgtempest demo

dist: build
	scripts/dist

lint:
	go vet ./...
	scripts/golangci-lint run

test-deps:
	@scripts/apt-install $(TEST_PACKAGES)
	@for major in "" 13 $(NEWEST); do scripts/postgres-bindir $$major >/dev/null || [ -z "$$CI" ] || exit; done

test: test-deps lint
	$(GO_TEST) ./...

test-slow: test-deps
	$(SLOW_TEST) -race ./...

test-versions: test-deps
	@for major in $(MAJORS); do \
		bindir=$$(scripts/postgres-bindir $$major) && echo "PostgreSQL $$major" && \
		PGTEMPEST_BINDIR=$$bindir $(SLOW_TEST) ./... || exit; \
	done

# PGTEMPEST_REGRESS_SQL names a copy of PostgreSQL's src/test/regress/sql.
test-regress:
	$(GO_TEST) -v -tags regress -run RegressionSQL ./provision/ramdisk

test-profile: test-deps
	@scripts/apt-install linux-perf xfsprogs
	$(GO_TEST) -v -tags profile -run AgreeWithPerf -bench . -benchtime 1x ./internal/pg/cpuprofile
	$(GO_TEST) -v -tags profile -run AgreesWithTheKernel ./pgstat/monitor

test-proof: test-deps
	$(GO_TEST) -v -tags proof ./test/proof

test-verdicts: test-deps
	$(GO_TEST) -v -tags verdicts ./test/verdicts

# RUN selects a set or a load, as in: make test-blind RUN=TestSet1/g07
test-blind: test-deps
	go test -count=1 -timeout 30m -v -run '$(RUN)' -tags blind ./test/blind

test-chores: test-deps
	@bindir=$$(scripts/postgres-bindir) && scripts/apt-install postgresql-$$($$bindir/postgres -V | grep -oE '[0-9]+' | head -1)-repack && \
		PGTEMPEST_BINDIR=$$bindir go test -count=1 -timeout 20m -v -tags chores ./test/chores

# RUN selects tests, as in: make test-boot RUN=SELinux
test-boot: export ARCHES := amd64
test-boot: dist
	@scripts/apt-install $$(cat test/boot/packages)
	go test -count=1 -timeout 40m -v -run '$(RUN)' -tags boot ./test/boot

test-ha:
	@scripts/apt-install patroni python3-etcd etcd-server pgbackrest
	@bindir=$$(scripts/postgres-bindir) && PGTEMPEST_BINDIR=$$bindir go test -count=1 -parallel 3 -timeout 40m -v -tags ha -run '$(RUN)' ./test/ha

test-zabbix:
	@scripts/apt-install zabbix-server-pgsql zabbix-agent zabbix-frontend-php php-cli php-pgsql
	@bindir=$$(scripts/postgres-bindir) && PGTEMPEST_BINDIR=$$bindir $(GO_TEST) -v -tags zabbix ./test/zabbix

BENCH := PGTEMPEST_PROGRAM=$(CURDIR)/bin/pgtempest go test -tags scene -run '^$$' -benchtime 1x -timeout 3h -v ./test/scene

bench: build
	@scripts/apt-install pgtop pg-activity
	go test -run '^$$' -bench Count -benchtime 5x ./pgstat/internal/files
	$(BENCH) -bench 'Peers|ManyDatabases|RealRelations|LongStatements|FiveMillion|FullRAMDisk'

# RUN selects one of the two hours, as in: make bench-soak RUN=Catalogs
bench-soak: build
	$(BENCH) -bench 'Soak$(RUN)' -window 1h

bench-gain: build
	@scripts/apt-install xfsprogs
	$(BENCH) -bench RealGain

bench-spills: test-deps
	go test -tags slow -run '^$$' -bench Proposals -benchtime 1x -v ./test/spills

test-dist: dist
	@scripts/apt-install rpm man-db qemu-user
	$(GO_TEST) -tags packaging ./test/dist
