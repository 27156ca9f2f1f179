package node

import (
	"errors"
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/redlock/redlock/internal/hashslot"
)

func TestMemberIsReachedAtAnAddressThatIsItsAlone(t *testing.T) {
	for _, c := range []struct {
		inNodes string
		inSlots []byte
		want    string
	}{
		{"10.0.0.1:6379", []byte("10.0.0.1"), "10.0.0.1:6380"},
		{"10.0.0.1:6379", []byte("shard.example"), "shard.example:6380"},
		{"10.0.0.1:6379", []byte("?"), "10.0.0.1:6380"},
		{"10.0.0.1:6379", nil, "10.0.0.1:6380"},
		{":6379", []byte(""), "asked.example:6380"},
	} {
		server := []any{c.inSlots, int64(6380), []byte("id")}
		if c.inSlots == nil {
			server[0] = nil
		}
		o := parseNodes("id " + c.inNodes + "@16379 myself,master - 0 0 1 connected 0-16383\n")
		o.setEndpoints([]any{[]any{int64(0), int64(16383), server}}, "asked.example")
		if got := o.members[0].Addr; got != c.want {
			t.Errorf("%s and %q: got %s, want %s", c.inNodes, c.inSlots, got, c.want)
		}
	}
}

func TestShardIsDownOnlyIfItIsFlaggedOrRefuses(t *testing.T) {
	seenBy := func(self, flags string) *opinion {
		nodes := "a a:1@2 master" + flags + " - 0 0 1 connected 0\nb b:1@2 master - 0 0 2 connected 1\nc c:1@2 master - 0 0 3 connected 2\n"
		return parseNodes(strings.Replace(nodes, self+":1@2 ", self+":1@2 myself,", 1))
	}
	for _, c := range []struct {
		failure  error
		byB, byC string
		want     bool
	}{
		{Silence(1), "", "", false},
		{Silence(1), ",fail?", ",fail?", false},
		{Silence(1), ",fail", "", false},
		{Silence(1), ",fail", ",fail", true},
		{syscall.ECONNREFUSED, "", "", true},
	} {
		s := &survey{opinions: []*opinion{seenBy("b", c.byB), seenBy("c", c.byC)}, failures: map[string]error{"a:1": c.failure}}
		if s.isDown(0) != c.want || s.isDown(1) {
			t.Errorf("%+v: got %t, and %t for a shard that answers", c, s.isDown(0), s.isDown(1))
		}
		if wrapped := s.explain(shardDown{errSeenDown}); !IsShardDown(fmt.Errorf("node: %w", wrapped)) {
			t.Errorf("%v has lost its mark", wrapped)
		}
	}
	if !IsShardDown(&MasterError{"a:1", syscall.ECONNREFUSED}) || IsShardDown(&MasterError{"a:1", Silence(1)}) || IsShardDown(errors.New("other")) {
		t.Error("only a master that refuses is down")
	}
}

func TestEveryHashSlotHasAKeyToAskFor(t *testing.T) {
	reached := map[int]bool{}
	for tag := range mostTags {
		reached[hashslot.Of(shardKey(tag))] = true
	}
	if key := keyOf(Member{slots: [][2]int{{7, 7}}}); len(reached) != hashslot.Count || hashslot.Of(key) != 7 {
		t.Fatalf("%d slots are reached, and slot 7 has the key %q", len(reached), key)
	}
}
