// Package test is the black-box suite: the promises of the public API, on
// simulated nodes where only time matters and on real servers otherwise.
package test

import (
	"errors"
	"flag"
	"log"
	"os"
	"runtime"
	"strconv"
	"testing"

	"go.uber.org/goleak"

	"github.com/redlock/redlock/test/driver"
)

// leastParallel replaces the default of one test for each core, as most of them only wait.
const leastParallel = 6

// serveEnv, if set, makes the test binary a client that a test drives.
const serveEnv = "REDLOCK_TEST_SERVE"

func TestMain(m *testing.M) {
	if os.Getenv(serveEnv) != "" {
		driver.Serve()
		return
	}
	// The command line is read later, so it still has the last word.
	if err := flag.Set("test.parallel", strconv.Itoa(max(runtime.GOMAXPROCS(0), leastParallel))); err != nil {
		log.Fatal(err)
	}
	goleak.VerifyTestMain(m, goleak.Cleanup(func(code int) {
		if err := errors.Join(os.RemoveAll(releasedDir), os.RemoveAll(noRaceDir)); err != nil {
			log.Print(err)
		}
		os.Exit(code)
	}))
}
