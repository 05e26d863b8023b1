package history

import "time"

// A moment is a time as it is stored: milliseconds since 1970.
type moment int64

const (
	second moment = 1000
	minute        = 60 * second

	stampLayout = "20060102T150405.000Z"
)

func momentOf(t time.Time) moment { return moment(t.UnixMilli()) }

func (m moment) time() time.Time { return time.UnixMilli(int64(m)) }

// name is a file name that sorts in order of time.
func (m moment) name(suffix string) string { return m.time().UTC().Format(stampLayout) + suffix }

func parseMoment(stamp string) (moment, bool) {
	t, err := time.Parse(stampLayout, stamp)
	return momentOf(t), err == nil
}
