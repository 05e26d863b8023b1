package history

// A budget limits how fast a recording grows. While it is in credit, samples are
// stored whole. In debt they are brief: they hold only what the charts need, and a
// whole one is stored every longestBrief. Deep in debt, samples are skipped.
type budget struct {
	credit    int64
	at, whole moment // of the last sample, and of the last whole one
}

const (
	// bytesPerSecond is 46 MB a day, which leaves room for the last block of each file.
	bytesPerSecond = 535
	mostCredit     = 30 * bytesPerSecond
	mostDebt       = 30 * bytesPerSecond
	longestBrief   = 10 * second
)

func (b *budget) earn(now moment) {
	elapsed := min(max(0, now-b.at), minute)
	b.credit, b.at = min(b.credit+int64(elapsed*bytesPerSecond/second), mostCredit), now
}

func (b *budget) exhausted() bool { return b.credit < -mostDebt }

func (b *budget) tight() bool { return b.credit < 0 && b.at-b.whole < longestBrief }

func (b *budget) spend(bytes int, brief bool) {
	b.credit -= int64(bytes)
	if !brief {
		b.whole = b.at
	}
}
