// The inside of a process that Run starts: one real client, or a whole simulation.

package faultcheck

import (
	"encoding/json"
	"fmt"
	"io"
	"net/rpc"
	"os"
	"os/exec"
	"time"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/lab/cluster"
	"github.com/redlock/redlock/internal/lab/history"
)

// The variables that tell a process what to be.
const (
	clientEnv    = "REDLOCK_FAULTCHECK_CLIENT"
	simulatorEnv = "REDLOCK_FAULTCHECK_SIMULATOR"
)

// An assignment is all that a client process is told.
type assignment struct {
	life
	Nodes  []string
	Routes cluster.Routes // To the members of groups.
	Ledger string
}

func assign[T assignment | Options](cmd *exec.Cmd, variable string, task T) error {
	text, err := json.Marshal(task)
	cmd.Env = append(os.Environ(), variable+"="+string(text), "GORACE=halt_on_error=1")
	return err
}

func assigned[T assignment | Options](variable string) (task T, ok bool) {
	text, ok := os.LookupEnv(variable)
	if ok {
		exitOn(json.Unmarshal([]byte(text), &task))
	}
	return task, ok
}

// BeClient returns at once unless Run started this process. Then it does what Run
// asked, and never returns.
func BeClient() {
	if opts, ok := assigned[Options](simulatorEnv); ok {
		beSimulator(opts)
	}
	a, ok := assigned[assignment](clientEnv)
	if !ok {
		return
	}
	ledger, err := rpc.Dial("tcp", a.Ledger)
	exitOn(err)
	config := a.config(a.Nodes, remoteLedger{ledger})
	if len(a.Routes) > 0 || a.Settings.Stray {
		config.Dial = refuseDead(a.Routes.Dial)
	}
	locks, err := redlock.New(config)
	exitOn(err)
	workers := a.startWorkers(thisProcess{}, locks, remoteLedger{ledger})
	_, err = io.Copy(io.Discard, os.Stdin)
	exitOn(err)
	workers.leave()
	os.Exit(0)
}

func exitOn(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// thisProcess is a host that the operating system pauses and kills.
type thisProcess struct{}

func (thisProcess) awake()                             {}
func (thisProcess) trueTime(until time.Time) time.Time { return until }
func (thisProcess) crash(err error)                    { exitOn(err) }

// remoteLedger is a recorder in another process.
type remoteLedger struct{ *rpc.Client }

func (r remoteLedger) Lease(l history.Lease, none *None) error {
	return r.Call("Ledger.Lease", l, none)
}
func (r remoteLedger) Access(a Access, version *int) error {
	return r.Call("Ledger.Access", a, version)
}
func (r remoteLedger) Offer(h Handle, none *None) error  { return r.Call("Ledger.Offer", h, none) }
func (r remoteLedger) Claim(h Handle, none *None) error  { return r.Call("Ledger.Claim", h, none) }
func (r remoteLedger) Offers(_ None, to *[]Handle) error { return r.Call("Ledger.Offers", None{}, to) }

func (r remoteLedger) Revocation(report RevocationReport, none *None) error {
	return r.Call("Ledger.Revocation", report, none)
}

func (r remoteLedger) Sighting(s history.Sighting, none *None) error {
	return r.Call("Ledger.Sighting", s, none)
}

func (r remoteLedger) Vacancy(v history.Vacancy, none *None) error {
	return r.Call("Ledger.Vacancy", v, none)
}

func (r remoteLedger) Node(report NodeReport, none *None) error {
	return r.Call("Ledger.Node", report, none)
}

func (r remoteLedger) Term(report TermReport, none *None) error {
	return r.Call("Ledger.Term", report, none)
}
