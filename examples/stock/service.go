package main

// The handlers, and what each of a lock's errors means to an HTTP client.

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/redlock/redlock"
)

const (
	orderWait = 10 * time.Second
	probeWait = 500 * time.Millisecond
)

type service struct {
	locks   *redlock.Client
	store   *store
	pack    func(context.Context) error
	started atomic.Bool // The nodes have been reached once.
}

func (s *service) routes() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("POST /items/{item}/orders", s.order)
	mux.HandleFunc("GET /readyz", s.ready)
	return mux
}

// ready asks the nodes only until they have answered once. All copies share them, so
// a probe that went on asking would take every copy out of service at the same moment.
func (s *service) ready(w http.ResponseWriter, r *http.Request) {
	if s.started.Load() {
		return
	}
	ctx, cancel := context.WithTimeout(r.Context(), probeWait)
	defer cancel()
	if err := s.locks.Ready(ctx); err != nil {
		refuse(w, err)
		return
	}
	s.started.Store(true)
}

func (s *service) order(w http.ResponseWriter, r *http.Request) {
	item := r.PathValue("item")
	var left int
	var sold bool
	err := s.locks.Mutex("item:"+item, redlock.WithWait(orderWait)).Do(r.Context(),
		func(ctx context.Context, lease *redlock.Lease) (err error) {
			left, err = s.sell(ctx, item, lease.Fence())
			sold = err == nil
			return err
		})
	// Do also fails if the lease ended just after the write. The fence has
	// vouched for that sale, and a client told to retry would buy twice.
	if !sold {
		refuse(w, err)
		return
	}
	fmt.Fprintf(w, "%d left\n", left)
}

func (s *service) sell(ctx context.Context, item string, fence uint64) (left int, err error) {
	stock, err := s.store.claim(ctx, item, fence)
	if err != nil {
		return 0, err
	}
	if stock == 0 {
		return 0, errSoldOut
	}
	if err := s.pack(ctx); err != nil {
		return 0, err
	}
	// Cancelling a write would leave its outcome unknown. The fence decides it.
	return stock - 1, s.store.write(context.WithoutCancel(ctx), item, stock-1, fence)
}

// refuse keeps errors that name nodes in the log, and out of the response.
func refuse(w http.ResponseWriter, err error) {
	switch {
	case errors.Is(err, errNoSuchItem), errors.Is(err, redlock.ErrInvalid):
		http.Error(w, errNoSuchItem.Error(), http.StatusNotFound)
	case errors.Is(err, errSoldOut):
		http.Error(w, errSoldOut.Error(), http.StatusConflict)
	case errors.Is(err, redlock.ErrHeld), errors.Is(err, redlock.ErrNoQuorum), errors.Is(err, redlock.ErrOverloaded),
		errors.Is(err, redlock.ErrLost), errors.Is(err, errStale):
		log.Print(err)
		w.Header().Set("Retry-After", "1")
		http.Error(w, "try again", http.StatusServiceUnavailable)
	default:
		log.Print(err)
		http.Error(w, "internal error", http.StatusInternalServerError)
	}
}
