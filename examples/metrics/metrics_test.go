package main

import (
	"io"
	"net"
	"net/http"
	"os"
	"regexp"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/redlocktest"
)

// patience allows for embedded nodes on a busy machine.
const patience = 20 * time.Second

func TestScrapeShowsLeasesLossesAndNodes(t *testing.T) {
	nodes := redlocktest.NewCluster(t, 3)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	running.Go(func() {
		assert.NoError(t, run(t.Context(), redlock.Config{Nodes: nodes.Addrs(), NodeTimeout: patience}, listener, time.Hour))
	})
	// await scrapes until a series has that value, and labels that match.
	await := func(name, labels, value string) {
		t.Helper()
		require.EventuallyWithT(t, func(t *assert.CollectT) {
			response, err := http.Get("http://" + listener.Addr().String() + "/metrics")
			require.NoError(t, err)
			defer response.Body.Close()
			page, err := io.ReadAll(response.Body)
			require.NoError(t, err)
			assert.Regexp(t, `(?m)^`+name+`\{.*`+labels+`.*\} `+value+`$`, string(page))
		}, patience, 10*time.Millisecond)
	}

	await("redlock_leases_held", `redlock_kind="mutex"`, "1")
	await("redlock_leases_lost_total", `redlock_kind="mutex"`, "0")
	nodes.Revoke("report")
	await("redlock_leases_lost_total", `redlock_kind="mutex"`, "1")
	await("redlock_hold_duration_seconds_count", `error_type="lost"`, "1")
	await("redlock_acquire_duration_seconds_count", `redlock_outcome="acquired"`, "2")

	host, port, _ := net.SplitHostPort(nodes.Addrs()[0])
	server := `server_address="` + host + `",server_port="` + port + `"`
	await("redlock_node_voting", server, "1")
	nodes.Stop(0)
	await("redlock_node_voting", server, "0")

	// An alert on a name that is never served would stay silent.
	manual, err := os.ReadFile("../../docs/telemetry.md")
	require.NoError(t, err)
	rules := regexp.MustCompile("(?s)```yaml\n.*?```").Find(manual)
	names := regexp.MustCompile(`\((redlock_\w+)`).FindAllSubmatch(rules, -1)
	require.NotEmpty(t, names)
	for _, name := range names {
		await(string(name[1]), "", `\d[\d.e-]*`)
	}
}
