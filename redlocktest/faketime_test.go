package redlocktest_test

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/redlocktest"
)

// newHandler stands for a user's service.
func newHandler(client *redlock.Client) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if client.Mutex("order").Do(r.Context(), func(context.Context, *redlock.Lease) error { return nil }) != nil {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	})
}

// This is the example in docs/testing.md.
func TestServiceSays503WhileRedisIsAwayAndRecovers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		nodes := redlocktest.NewCluster(t, 1)
		client := nodes.NewClient(redlock.Config{Options: []redlock.Option{redlock.WithWait(time.Second)}})
		handler := newHandler(client) // Your code.
		want := func(status int) {
			t.Helper()
			response := httptest.NewRecorder()
			handler.ServeHTTP(response, httptest.NewRequest(http.MethodPost, "/order", nil))
			if response.Code != status {
				t.Fatalf("got %d, want %d", response.Code, status)
			}
		}
		want(http.StatusOK)
		nodes.Stop(0)
		want(http.StatusServiceUnavailable)
		time.Sleep(time.Minute) // Fake time.
		nodes.Restart(0)
		want(http.StatusServiceUnavailable) // The node is under its guard.
		time.Sleep(35 * time.Second)
		want(http.StatusOK)
	})
}

func TestClientsOnFakeTimeShareLocksAndKeepTheirOwnConfig(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		nodes := redlocktest.NewCluster(t, 3, redlocktest.WithPrefix("app:"))
		nodes.Stop(2) // The nodes vote at once, even with one down from the start.
		began := time.Now()
		short := nodes.NewClient(redlock.Config{TTL: 5 * time.Second})
		long, err := redlock.New(nodes.Config())
		if err != nil {
			t.Fatal(err)
		}
		defer long.Close()
		brief, lasting := tryLock(t, short.Mutex("a")), tryLock(t, long.Mutex("b"))
		if _, err := long.Mutex("a").TryLock(t.Context()); !errors.Is(err, redlock.ErrHeld) || time.Since(began) > time.Second {
			t.Fatalf("got %v after %v, want ErrHeld at once", err, time.Since(began))
		}
		if !slices.Contains(nodes.Keys(0), "app:a") {
			t.Fatalf("the keys are %q", nodes.Keys(0))
		}
		time.Sleep(10 * time.Second)
		nodes.Partition(0)
		time.Sleep(10 * time.Second)
		nodes.Heal(0)
		if !errors.Is(brief.Err(), redlock.ErrLost) || lasting.Err() != nil {
			t.Fatalf("after the outage the short lease has %v, and the long one %v", brief.Err(), lasting.Err())
		}
		nodes.Revoke("b")
		if !errors.Is(lasting.Err(), redlock.ErrLost) {
			t.Fatalf("the revoked lease has %v", lasting.Err())
		}
	})
}

func TestLeaseOutlivesARestartOnFakeTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		nodes := redlocktest.NewCluster(t, 1)
		holder, rival := nodes.NewClient(redlock.Config{}), nodes.NewClient(redlock.Config{})
		lease := tryLock(t, holder.Mutex("a"))
		time.Sleep(10 * time.Second)
		nodes.Restart(0)
		if _, err := rival.Mutex("b").TryLock(t.Context()); !errors.Is(err, redlock.ErrNoQuorum) {
			t.Fatalf("got %v from a node that has just restarted", err)
		}
		time.Sleep(time.Minute)
		if _, err := rival.Mutex("a").TryLock(t.Context()); !errors.Is(err, redlock.ErrHeld) || lease.Err() != nil {
			t.Fatalf("the rival got %v, and the lease has %v", err, lease.Err())
		}
	})
}
