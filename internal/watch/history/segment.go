package history

import (
	"bytes"
	"compress/flate"
	"encoding/binary"
	"encoding/gob"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"slices"
	"time"
)

// A segment is a line with the format's version, and then a frame for each
// sample: a length, a CRC-32 and that many bytes. The frames join into one
// deflate stream, which holds a gob stream: the names of the parts, and then
// records. Gob matches fields by name, so versions with more or fewer sections
// read each other's files.
const (
	format        = 1
	formatLine    = "pgtempest history %d\n"
	frameHeader   = 8
	segmentSuffix = ".samples"
	segmentSpan   = 5 * minute
)

// A record is what changed from one sample to the next.
type record struct {
	Elapsed moment
	// Changed and Ages have an entry for each part. An age is in seconds, plus one; zero means never read.
	Changed []bool
	Ages    []int64
	Sample  sample
}

// An encoder turns samples into the bytes of segments.
type encoder struct {
	buffer  bytes.Buffer
	deflate *flate.Writer
	records *gob.Encoder

	at     moment
	stored sample      // as a reader has it, but with no times of reading
	readAt []time.Time // of each stored part
}

// reset makes the next sample the first of a segment.
func (e *encoder) reset() { e.records = nil }

// encode returns the bytes to append for a sample, and may change the sample. If
// brief, it leaves out the changes that no chart needs.
func (e *encoder) encode(s *sample, brief bool) ([]byte, error) {
	e.buffer.Reset()
	first := e.records == nil
	if first {
		fmt.Fprintf(&e.buffer, formatLine, format)
	}
	start := e.buffer.Len()
	e.buffer.Write(make([]byte, frameHeader))
	if first {
		if err := e.begin(); err != nil {
			return nil, err
		}
	}
	if err := errors.Join(e.records.Encode(e.advance(s, brief && !first)), e.deflate.Flush()); err != nil {
		return nil, err
	}
	header, payload := e.buffer.Bytes()[start:], e.buffer.Bytes()[start+frameHeader:]
	binary.BigEndian.PutUint32(header, uint32(len(payload)))
	binary.BigEndian.PutUint32(header[4:], crc32.ChecksumIEEE(payload))
	return e.buffer.Bytes(), nil
}

func (e *encoder) begin() error {
	if e.deflate == nil {
		e.deflate, _ = flate.NewWriter(&e.buffer, 4) // the level is valid
	} else {
		e.deflate.Reset(&e.buffer)
	}
	e.records, e.at, e.stored, e.readAt = gob.NewEncoder(e.deflate), 0, sample{}, make([]time.Time, len(parts))
	names := make([]string, len(parts))
	for i, p := range parts {
		names[i] = p.name
	}
	return e.records.Encode(names)
}

func (e *encoder) advance(s *sample, brief bool) *record {
	at := momentOf(s.Snapshot.TakenAt)
	r := &record{Elapsed: at - e.at, Changed: make([]bool, len(parts)), Ages: make([]int64, len(parts))}
	e.at = at
	for i, p := range parts {
		stamp, problem := p.state(s)
		_, storedProblem := p.state(&e.stored)
		readAt := *stamp
		*stamp = time.Time{}
		switch {
		case p.same(s, &e.stored):
			e.readAt[i] = readAt
		case !brief || p.charted || problem != storedProblem:
			e.readAt[i], r.Changed[i] = readAt, true
			p.of(&r.Sample).Set(p.of(s))
			p.of(&e.stored).Set(p.of(s))
		}
		if !e.readAt[i].IsZero() {
			r.Ages[i] = 1 + max(0, s.Snapshot.TakenAt.Unix()-e.readAt[i].Unix())
		}
	}
	return r
}

var errNewer = errors.New("was recorded by a newer pgtempest: replay it with that version")

// readSegment gives yield each sample of a segment. It ends without an error at
// a torn or damaged frame, since a crash leaves one.
func readSegment(path string, yield func(sample) bool) error {
	stream, err := intactStream(path)
	if err != nil {
		return err
	}
	records := gob.NewDecoder(io.LimitReader(flate.NewReader(bytes.NewReader(stream)), largestFile))
	var names []string
	if err := records.Decode(&names); err != nil {
		return unlessEnd(path, err)
	}
	known := make([]int, len(names))
	for i, name := range names {
		known[i] = slices.IndexFunc(parts, func(p part) bool { return p.name == name })
	}
	var current sample
	var r record
	for at := moment(0); ; {
		r = record{Changed: r.Changed[:0], Ages: r.Ages[:0]} // gob leaves out zeros, and would write into lists that samples share
		err := records.Decode(&r)
		if err != nil || len(r.Changed) != len(names) || len(r.Ages) != len(names) {
			return unlessEnd(path, err)
		}
		at += r.Elapsed
		current.Snapshot.TakenAt = at.time()
		for i, index := range known {
			if index >= 0 {
				r.apply(i, parts[index], &current)
			}
		}
		if !yield(current) {
			return nil
		}
	}
}

func unlessEnd(path string, err error) error {
	if err == nil || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return nil
	}
	return fmt.Errorf("%s is damaged: %w", path, err)
}

func (r *record) apply(i int, p part, to *sample) {
	if r.Changed[i] {
		p.of(to).Set(p.of(&r.Sample))
	}
	readAt, _ := p.state(to)
	*readAt = time.Time{}
	if age := r.Ages[i]; age > 0 {
		*readAt = to.Snapshot.TakenAt.Add(-time.Duration(age-1) * time.Second)
	}
}

// largestFile is far more than is ever written, compressed or not.
const largestFile = 32 << 20

// intactStream joins a segment's frames, up to the first that is not whole.
func intactStream(path string) ([]byte, error) {
	content, err := readRegular(path)
	if err != nil {
		return nil, err
	}
	line, frames, _ := bytes.Cut(content, []byte("\n"))
	var version int
	_, _ = fmt.Sscanf(string(head(line, 64))+"\n", formatLine, &version) // a torn line has no version
	if version > format {
		return nil, fmt.Errorf("%s %w", path, errNewer)
	}
	stream := content[:0]
	for version == format && len(frames) >= frameHeader {
		length, sum, rest := binary.BigEndian.Uint32(frames), binary.BigEndian.Uint32(frames[4:]), frames[frameHeader:]
		if length == 0 || int64(length) > int64(len(rest)) || crc32.ChecksumIEEE(rest[:length]) != sum {
			break
		}
		stream, frames = append(stream, rest[:length]...), rest[length:]
	}
	return stream, nil
}
