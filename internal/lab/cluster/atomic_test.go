package cluster_test

import (
	"slices"
	"testing"
	"time"

	"github.com/redlock/redlock/internal/lab/cluster"
)

func TestStalledHandoverLosesTheSourcesLaterWrites(t *testing.T) {
	t.Parallel()
	for _, product := range []cluster.Product{cluster.Redis8, cluster.Valkey9} {
		t.Run(product.String(), func(t *testing.T) {
			g := startGroup(t, cluster.GroupOptions{Shards: 3, Timeout: time.Minute, Binary: product.Binary(t)})
			write := func(shard int, key string) {
				_, err := g.Servers()[shard].Do("SET", key, 1)
				must(t, err)
			}
			slot, err := g.Slot("{b}")
			must(t, err)
			write(0, "{b}early")
			must(t, g.MigrateAtomically(slot, 1))
			h, err := g.StallHandover(slot, 2)
			must(t, err)
			write(1, "{b}late")
			must(t, h.Finish())
			if keys, err := g.Servers()[2].Keys(); !slices.Equal(keys, []string{"{b}early"}) {
				t.Errorf("the target has %q, %v", keys, err)
			}
		})
	}
}
