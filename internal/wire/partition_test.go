package wire_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/redlock/redlock/internal/hashslot"
	"github.com/redlock/redlock/internal/wire"
)

// Every version must find a name in the same place.
func TestPlacesNeverChange(t *testing.T) {
	places, witnesses, err := wire.Places("app:", 3)
	var partitions []int
	for _, name := range []string{"a", "b", "job", "order:123", "x{a}y", "{}a"} {
		partitions = append(partitions, wire.PartitionOf(name, 1024))
	}
	const want = "[{app:{3.0} app:{3.0}} {app:{3.1} app:{3.1}} {app:{3.2} app:{3.2}}] [{app: app:{redlock}} {app:{twin} app:{twin}}] [719 925 402 220 719 854] <nil>"
	if got := fmt.Sprint(places, witnesses, partitions, err); got != want {
		t.Fatalf("got %s, want %s", got, want)
	}
	if apart := hashslot.Of(witnesses[1].Cluster) - hashslot.Of(witnesses[0].Cluster); apart < hashslot.Count*9/20 || apart > hashslot.Count*11/20 {
		t.Fatalf("the witnesses are %d slots apart", apart)
	}
}

func TestPartitionsAndNamesAreSpreadEvenly(t *testing.T) {
	for _, count := range []int{2, 3, 6, 7, 64, 1000, 1024} {
		places, _, _ := wire.Places("", count)
		for i, place := range places {
			if slot := hashslot.Of(place.Cluster + "{name}"); slot*count/hashslot.Count != i {
				t.Fatalf("partition %d of %d has slot %d", i, count, slot)
			}
		}
		const each = 400
		names := make([]int, count)
		for i := range each * count {
			names[wire.PartitionOf(fmt.Sprint("order:", i), count)]++
		}
		if slices.Min(names) < each*3/4 || slices.Max(names) > each*5/4 {
			t.Errorf("%d partitions have from %d to %d names", count, slices.Min(names), slices.Max(names))
		}
	}
}
