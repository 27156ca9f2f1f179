// An embedded node is miniredis plus what a lock needs of a server and miniredis
// lacks: an identity and an uptime, one command at a time, and cheap expiry.

package cluster

import (
	"crypto/rand"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/alicebob/miniredis/v2"
	resp "github.com/alicebob/miniredis/v2/server"
)

// firstUptime is the age that a node claims at its first start. Nothing came
// before it, so it has forgotten nothing and no restart guard should delay it.
const firstUptime = 10 * 365 * 24 * time.Hour

type embedded struct {
	front *resp.Server // Takes the clients' commands; those of scripts bypass it.
	back  *resp.Server // Runs both.
	data  *miniredis.Miniredis
	runID string
	born  time.Time

	mu     sync.Mutex // Held while a command runs.
	wake   sync.Cond
	paused bool
	killed bool
	expiry *expiry
}

func startEmbedded(addr string, first bool) (*embedded, error) {
	var id [20]byte
	rand.Read(id[:])
	e := &embedded{data: miniredis.NewMiniRedis(), runID: fmt.Sprintf("%x", id), born: time.Now()}
	if first {
		e.born = e.born.Add(-firstUptime)
	}
	e.wake.L = &e.mu
	e.expiry = newExpiry(e.data)

	// Dialling is how miniredis starts without a listener.
	conn, err := e.data.Dial()
	if err != nil {
		return nil, err
	}
	conn.Close()
	e.back = e.data.Server()
	e.back.SetPreHook(e.answerInfo)

	if e.front, err = resp.NewServer(addr); err != nil {
		e.data.Close()
		return nil, err
	}
	e.front.SetPreHook(e.run)
	return e, nil
}

func (e *embedded) run(peer *resp.Peer, cmd string, args ...string) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	for e.paused && !e.killed {
		e.wake.Wait()
	}
	if e.killed {
		peer.Close()
		return true
	}
	e.expiry.around(cmd, args, func() { e.back.Dispatch(peer, append([]string{cmd}, args...)) })
	return true
}

// answerInfo may run inside a script, so it must not call into e.data.
func (e *embedded) answerInfo(peer *resp.Peer, cmd string, args ...string) bool {
	if cmd != "INFO" {
		return false
	}
	asked := " " + strings.ToLower(strings.Join(args, " ")) + " "
	all := len(args) == 0 || asked == " all " || asked == " default " || asked == " everything "
	var text strings.Builder
	for _, section := range [][]string{
		{"Server", "redis_version:7.0.0", "redis_mode:standalone", "run_id:" + e.runID,
			fmt.Sprint("uptime_in_seconds:", int64(time.Since(e.born).Seconds()))},
		{"Memory", "maxmemory:0", "maxmemory_policy:noeviction"},
		{"Persistence", "loading:0", "aof_enabled:0"},
		{"Stats", fmt.Sprint("total_commands_processed:", e.back.TotalCommands()), "evicted_keys:0"},
		{"Replication", "role:master", "master_replid2:" + strings.Repeat("0", 40)},
		{"Cluster", "cluster_enabled:0"},
	} {
		if all || strings.Contains(asked, " "+strings.ToLower(section[0])+" ") {
			text.WriteString("# " + strings.Join(section, "\r\n") + "\r\n\r\n")
		}
	}
	peer.WriteBulk(text.String())
	return true
}

func (e *embedded) set(flag *bool, to bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	*flag = to
	e.wake.Broadcast()
}

func (e *embedded) Pause() error {
	e.set(&e.paused, true)
	return nil
}

func (e *embedded) Resume() error {
	e.set(&e.paused, false)
	return nil
}

func (e *embedded) Kill() {
	e.data.CtxCancel() // Ends a blocking command, which would hold mu.
	e.set(&e.killed, true)
	e.front.Close()
	e.data.Close()
}
