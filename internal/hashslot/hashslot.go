// Package hashslot says in which hash slot a Redis Cluster keeps a key.
package hashslot

import "strings"

// Count is how many hash slots a Cluster has.
const Count = 16384

// Tag returns the part of key that chooses its slot, and whether that is a hash tag.
func Tag(key string) (part string, isTag bool) {
	_, rest, _ := strings.Cut(key, "{")
	if tag, _, closed := strings.Cut(rest, "}"); closed && tag != "" {
		return tag, true
	}
	return key, false
}

// Of returns the hash slot of key: its CRC-16/XMODEM, as the Cluster specification has it.
func Of(key string) int {
	const polynomial = 0x1021
	part, _ := Tag(key)
	var crc uint16
	for _, b := range []byte(part) {
		crc ^= uint16(b) << 8
		for range 8 {
			crc = crc<<1 ^ crc>>15*polynomial
		}
	}
	return int(crc % Count)
}
