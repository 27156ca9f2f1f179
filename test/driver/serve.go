package driver

import (
	"context"
	"encoding/json"
	"log"
	"log/slog"
	"os"
	"sync"

	"github.com/redlock/redlock"
)

// Serve is the whole work of a process. It reads Settings and then requests from its input, as
// JSON, and writes a reply to each when it is done. Its first reply, with ID 0, says
// whether the client has connected. It returns when its input ends.
func Serve() {
	in, out := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout)
	var settings Settings
	exitOn(in.Decode(&settings))
	config := settings.Config()
	config.Logger = slog.New(slog.DiscardHandler)
	client, err := redlock.New(config)
	exitOn(err)

	var first Reply
	if _, err := client.Health(context.Background()); err != nil {
		first.Err = err.Error()
	}
	exitOn(out.Encode(first))

	d := Driver{Client: client}
	var writing sync.Mutex
	for {
		var request Request
		if in.Decode(&request) != nil {
			return
		}
		go func() {
			reply := d.Do(context.Background(), request)
			writing.Lock()
			defer writing.Unlock()
			exitOn(out.Encode(reply))
		}()
	}
}

func exitOn(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
