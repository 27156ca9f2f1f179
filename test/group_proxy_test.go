package test

// Shards of a Cluster that have one address.

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"strings"
	"testing"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/lab/cluster"
	. "github.com/redlock/redlock/internal/lab/harness"
)

// described is a connection on which the client's question about the Cluster is replaced by another.
type described struct {
	net.Conn
	question []byte
}

func (c described) Write(p []byte) (int, error) {
	if !bytes.Contains(p, []byte("NODES")) || !bytes.Contains(p, []byte("SLOTS")) {
		return c.Conn.Write(p)
	}
	_, err := c.Conn.Write(c.question)
	return len(p), err
}

// oneEndpoint has config reach only server, which then describes three shards at its own address. Myself says which have that flag.
func oneEndpoint(config redlock.Config, server *cluster.Member, myself ...bool) redlock.Config {
	host, port, _ := net.SplitHostPort(server.Addr())
	var nodes, slots string
	for i, own := range myself {
		id, first, last := strings.Repeat(fmt.Sprint(i+1), 40), i*cluster.Slots/3, (i+1)*cluster.Slots/3-1
		flags := map[bool]string{true: "myself,master", false: "master"}[own]
		nodes += fmt.Sprintf("%s %s:%s@%s %s - 0 0 %d connected %d-%d\n", id, host, port, port, flags, i+1, first, last)
		slots += fmt.Sprintf("{%d,%d,{%q,%s,%q}},", first, last, host, port, id)
	}
	script := "return {" + slots + "}"
	question := fmt.Appendf(nil, "*2\r\n$4\r\nECHO\r\n$%d\r\n%s\r\n*3\r\n$4\r\nEVAL\r\n$%d\r\n%s\r\n$1\r\n0\r\n", len(nodes), nodes, len(script), script)
	config.Nodes = []string{server.Addr()}
	config.Dial = func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		return described{conn, question}, nil
	}
	return config
}

// One server has all slots, so it serves the keys of every shard, as a proxy does.
func TestShardsThatShareAnEndpointGrantLocks(t *testing.T) {
	t.Parallel()
	g := StartGroups(t, calm(cluster.GroupOptions{Shards: 1}))
	server := g.Each[0].Servers()[0]
	for name, myself := range map[string][]bool{"one": {true, false, false}, "all": {true, true, true}, "none": {false, false, false}} {
		for _, partitions := range []int{1, 6} {
			t.Run(fmt.Sprint(name, " flagged, partitions ", partitions), func(t *testing.T) {
				g, config := g.In(t), oneEndpoint(redlock.Config{Prefix: fmt.Sprint(name, partitions), Partitions: partitions}, server, myself...)
				g.Declare(config)
				holder, rival := g.Client(config), g.Client(config)
				for i := range 12 {
					name := fmt.Sprint("job", i)
					AwaitKeptOut(t, Lock(t, holder.Mutex(name)), rival.Mutex(name).TryLock)
				}
			})
		}
	}
	order(t, server, "ACL", "SETUSER", "default", "resetkeys", "~app:*")
	AwaitFinding(t, g.Client(oneEndpoint(redlock.Config{Prefix: "app:"}, server, true, false, false)), 0, "add ~_redlock:shard:*")
}

// So it looks when all members announce one balancer, or when one has taken another's IP address.
func TestMemberThatListsOthersAtItsOwnAddressHasOneVote(t *testing.T) {
	t.Parallel()
	g, group := startGroup(t, threeShards, brisk)
	master, myself := masterOf(t, group, homeSlot), make([]bool, 3)
	myself[master.Shard] = true
	client := g.Client(oneEndpoint(brisk, master, myself...))
	WantText(t, Denial(t, client.Mutex("job").TryLock, redlock.ErrNoQuorum), "1 of the Cluster's 3 masters", "does not serve them all")
}
