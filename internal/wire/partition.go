package wire

// Where keys lie on a Redis Cluster. A script may only use keys of one hash slot, so
// all keys of a partition begin with one hash tag.

import (
	"errors"
	"hash/crc32"
	"strconv"
	"strings"

	"github.com/redlock/redlock/internal/hashslot"
)

// The slots of these two tags are about half the range apart, and so on different shards.
const homeTag, twinTag = "{redlock}", "{twin}"

// Place is what the keys of one partition begin with.
type Place struct {
	Plain   string // On a master that is in no Cluster.
	Cluster string // Empty if the prefix keeps any hash tag from working.
}

func tagged(prefix, tag string) Place { return Place{prefix + tag, prefix + tag} }

// Places returns the place of each of count partitions. With more than one there are
// also witnesses: places that do not depend on the count, where clients compare theirs.
// The first witness is where a client with one partition locks.
func Places(prefix string, count int) (partitions, witnesses []Place, err error) {
	home := Place{Plain: prefix}
	if _, has := hashslot.Tag(prefix); has {
		home.Cluster = prefix
	} else if _, works := hashslot.Tag(prefix + homeTag); works {
		home.Cluster = prefix + homeTag
	}
	if count == 1 {
		return []Place{home}, nil, nil
	}
	if strings.Contains(prefix, "{") {
		return nil, nil, errors.New(`a "{" in the Prefix would keep all keys in one hash slot: remove it, or use one partition`)
	}
	// Partition i takes the first tag in the i-th equal range of slots, as shards have ranges.
	// The tag has the count, so that a client with another never writes there.
	partitions = make([]Place, count)
	for number, missing := 0, count; missing > 0; number++ {
		tag := "{" + strconv.Itoa(count) + "." + strconv.Itoa(number) + "}"
		if place := &partitions[hashslot.Of(tag)*count/hashslot.Count]; place.Cluster == "" {
			*place, missing = tagged(prefix, tag), missing-1
		}
	}
	return partitions, []Place{home, tagged(prefix, twinTag)}, nil
}

// PartitionOf returns which of count partitions has the name. Names with the same hash tag have the same.
func PartitionOf(name string, count int) int {
	if count == 1 {
		return 0
	}
	tag, _ := hashslot.Tag(name)
	return int(uint64(crc32.ChecksumIEEE([]byte(tag))) * 0x9e3779b97f4a7c15 >> 32 * uint64(count) >> 32)
}
