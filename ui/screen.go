package ui

import (
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pgtempest/pgtempest/internal/text/crash"
	"github.com/pgtempest/pgtempest/internal/text/tty"
	"github.com/pgtempest/pgtempest/ui/internal/paint"
)

// A screen paints in the background. So keys and signals work even while the terminal does not read, as on a stalled ssh connection.
type screen struct {
	frames      chan string // holds the newest
	writing     chan struct{}
	inFull      atomic.Bool
	mouse, open atomic.Bool

	mu      sync.Mutex // a panic closes the screen from any goroutine
	restore func()
}

func newScreen() *screen {
	s := &screen{frames: make(chan string, 1), writing: make(chan struct{}, 1)}
	go s.paintEach()
	return s
}

func (s *screen) paintEach() {
	defer crash.Guard()
	var painter paint.Painter
	mouse := false
	for frame := range s.frames {
		s.writing <- struct{}{}
		if s.inFull.Swap(false) {
			painter, mouse = paint.Painter{}, !s.mouse.Load()
		}
		changes := painter.Paint(frame)
		if wanted := s.mouse.Load(); wanted != mouse {
			mouse, changes = wanted, append(changes, map[bool]string{true: tty.MouseOn, false: tty.MouseOff}[wanted]...)
		}
		if len(changes) > 0 && s.open.Load() {
			_, _ = os.Stdout.Write(changes) // if the terminal has gone, reading from it fails too and ends the console
		}
		<-s.writing
	}
}

// show replaces a frame that has not been painted yet.
func (s *screen) show(frame string) {
	select {
	case <-s.frames:
	default:
	}
	s.frames <- frame
}

func (s *screen) takeOver() (err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.restore, err = tty.TakeOver()
	s.open.Store(err == nil)
	return err
}

func (s *screen) handBack() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.open.Store(false)
	select {
	case s.writing <- struct{}{}:
		<-s.writing
	case <-time.After(tty.Patience):
	}
	if s.restore != nil {
		s.restore()
		s.restore = nil
	}
}
