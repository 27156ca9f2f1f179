package main

// One CPU profile out of many timed stretches, without the peers' turns between.

import (
	"bytes"
	"errors"
	"os"
	"runtime/pprof"

	"github.com/google/pprof/profile"
)

type profiles struct{ parts []*profile.Profile }

// during runs work, and profiles it unless p is nil.
func (p *profiles) during(work func()) error {
	if p == nil {
		work()
		return nil
	}
	var data bytes.Buffer
	if err := pprof.StartCPUProfile(&data); err != nil {
		return err
	}
	work()
	pprof.StopCPUProfile()
	part, err := profile.Parse(&data)
	if err == nil {
		p.parts = append(p.parts, part)
	}
	return err
}

func (p *profiles) save(file string) error {
	if file == "" {
		return nil
	}
	if len(p.parts) == 0 {
		return errors.New("--cpuprofile: no turn of redlock's was profiled")
	}
	merged, err := profile.Merge(p.parts)
	if err != nil {
		return err
	}
	out, err := os.Create(file)
	if err != nil {
		return err
	}
	return errors.Join(merged.Write(out), out.Close())
}
