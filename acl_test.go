package redlock_test

// The ACL that docs/operations.md gives: it is enough, and none of it is spare.

import (
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/gomodule/redigo/redis"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/cluster"
)

// documentedRules returns what follows the user's name in the page's ACL SETUSER line.
func documentedRules(t *testing.T) []string {
	t.Helper()
	page, err := os.ReadFile("docs/operations.md")
	must(t, err)
	lines := regexp.MustCompile(`(?m)^ACL SETUSER \S+ (.*)$`).FindAllSubmatch(page, -1)
	if len(lines) != 1 {
		t.Fatalf("the page has %d ACL lines, want 1", len(lines))
	}
	return strings.Fields(string(lines[0][1]))
}

// limitedUser makes a user with the documented rules but some, and returns its Config.
func (r *rig) limitedUser(user string, without ...string) redlock.Config {
	r.t.Helper()
	rules := slices.DeleteFunc(documentedRules(r.t), func(rule string) bool { return slices.Contains(without, rule) })
	r.tellAll("ACL", redis.Args{"SETUSER", user}.AddFlat(rules)...)
	return redlock.Config{Prefix: "app:", Credentials: func(context.Context, string) (string, string, error) {
		return user, "PASSWORD", nil
	}}
}

func TestEveryFeatureWorksUnderTheDocumentedACL(t *testing.T) {
	t.Parallel()
	sideBySide(t, map[string][]string{
		"with channels":    nil,
		"without channels": {"&app:*", "+subscribe", "+publish"},
	}, func(t *testing.T, without []string) {
		r := newGuardedRig(t, 1, cluster.Options{Real: true, Args: cluster.Evicting("volatile-lru")})
		config := r.limitedUser("locks", without...)
		if config.RestartGuard = endless; without != nil {
			config.RestartGuard = 2 * briefSpan // Only a renewal tells a holder that it was revoked.
		}
		client := r.calm(config)
		must(t, client.Bootstrap(bounded(t)))
		if node := awaitVotes(t, client, 1).Nodes[0]; (node.ChannelErr != nil) != (without != nil) {
			t.Fatalf("ChannelErr is %v", node.ChannelErr)
		}
		conform(t, r, config)

		handle := detach(t, obtain(t, client.Mutex("passed on").Lock))
		letGo(t, obtain(t, resuming(client.Mutex("passed on"), handle)))
		election := client.Election("leader")
		awaitLeader(t, election, "me", obtain(t, campaign(election, "me")))
		if denials, _ := r.tell(0, "ACL", "LOG").([]any); without == nil && len(denials) > 0 {
			t.Fatalf("the server denied something: %s", denials)
		}
	})
}

func TestEachCommandOfTheDocumentedACLIsNeeded(t *testing.T) {
	t.Parallel()
	r := newGuardedRig(t, 1, realNodes)
	must(t, r.calm(redlock.Config{Prefix: "app:"}).Bootstrap(bounded(t)))
	r.tell(0, "SET", "app:for List to look at", "text")
	for _, rule := range documentedRules(t) {
		if !strings.HasPrefix(rule, "+") || rule == "+publish" { // A release that cannot publish tells nobody.
			continue
		}
		t.Run(rule, func(t *testing.T) {
			r := r.in(t)
			client := r.calm(r.limitedUser("without"+rule, rule))
			health, err := client.Health(bounded(t))
			if slices.Contains([]string{"+scan", "+getrange", "+hlen", "+subscribe"}, rule) {
				must(t, err)
			}
			switch rule {
			case "+scan", "+getrange":
				err = errors.Join(listErrors(bounded(t), client, "")...)
			case "+hlen":
				err = client.Bootstrap(bounded(t))
			case "+subscribe":
				err = health.Nodes[0].ChannelErr
			}
			if rule == "+info" {
				says(t, err, "INFO")
			} else {
				says(t, err, "its ACL")
			}
		})
	}
}

func TestKeysForbiddenByTheACLFailOnlyTheirOwnCalls(t *testing.T) {
	t.Parallel()
	r := newRig(t, 1, realNodes)
	r.tell(0, "ACL", "SETUSER", "app", "on", ">pw", "~_redlock:*", "~open:*", "&*", "+@all")
	client := r.calm(redlock.Config{Nodes: []string{"app:pw@" + r.Node(0).Addr()}})
	held := obtain(t, client.Mutex("open:held").Lock)

	var allowed, forbidden []lockFunc
	for i := range 40 {
		forbidden = append(forbidden, meanwhile(t, client.Mutex(fmt.Sprint("shut:", i)).Lock))
		allowed = append(allowed, meanwhile(t, client.Mutex(fmt.Sprint("open:", i)).TryLock))
	}
	for i := range allowed {
		letGo(t, obtain(t, allowed[i]))
		says(t, denial(t, forbidden[i], redlock.ErrNoQuorum), "NOPERM")
	}
	letGo(t, held)
	r.awaitClean()
}
