// Command serve reads driver.Settings and then requests from its input, as JSON,
// and writes a reply to each when it is done. Its first reply, with ID 0, says
// whether the client has connected. It exits when its input ends.
package main

import (
	"context"
	"encoding/json"
	"log"
	"log/slog"
	"os"
	"sync"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/test/driver"
)

func main() {
	in, out := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout)
	var settings driver.Settings
	exitOn(in.Decode(&settings))
	config := settings.Config()
	config.Logger = slog.New(slog.DiscardHandler)
	client, err := redlock.New(config)
	exitOn(err)

	var first driver.Reply
	if _, err := client.Health(context.Background()); err != nil {
		first.Err = err.Error()
	}
	exitOn(out.Encode(first))

	d := driver.Driver{Client: client}
	var writing sync.Mutex
	for {
		var request driver.Request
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
