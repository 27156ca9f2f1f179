// Servers that have commands which Redis 7 lacks, and where tests find them.

package cluster

import (
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
)

// A Product is a kind of server, from some version on.
type Product struct {
	name  string
	least []int  // The major and the minor version.
	env   string // The variable that has the path of one.
}

// The first versions that can move a slot atomically.
var (
	Redis8  = Product{"Redis", []int{8, 4}, "REDLOCK_TEST_REDIS8"}
	Valkey9 = Product{"Valkey", []int{9, 0}, "REDLOCK_TEST_VALKEY9"}
)

func (p Product) String() string { return fmt.Sprintf("%s %d.%d", p.name, p.least[0], p.least[1]) }

// A Test is the part of testing.TB that Binary needs.
type Test interface {
	Skipf(format string, args ...any)
	Fatalf(format string, args ...any)
}

// Binary returns the path in the product's own variable, or else ServerBinary. If that is
// another product, it fails the test if the variable is set, and otherwise skips it.
func (p Product) Binary(t Test) string {
	path, err := Options{Binary: os.Getenv(p.env)}.binary()
	if err != nil || !p.is(path) {
		end := t.Fatalf
		if os.Getenv(p.env) == "" {
			end = t.Skipf
		}
		end("needs %v or later, which %q is not: set %s to the path of its server", p, path, p.env)
	}
	return path
}

var versionLine = regexp.MustCompile(`^(\w+) server v=(\d+)\.(\d+)`)

func (p Product) is(binary string) bool {
	line, _ := exec.Command(binary, "--version").Output() // What does not run is no product.
	match := versionLine.FindStringSubmatch(string(line))
	if match == nil {
		return false
	}
	major, _ := strconv.Atoi(match[2])
	minor, _ := strconv.Atoi(match[3])
	return match[1] == p.name && slices.Compare([]int{major, minor}, p.least) >= 0
}
