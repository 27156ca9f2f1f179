package test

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
	"github.com/redlock/redlock/internal/lab/cluster"
	. "github.com/redlock/redlock/internal/lab/harness"
)

// documentedRules returns what follows the user's name in the page's ACL SETUSER line.
func documentedRules(t *testing.T) []string {
	t.Helper()
	page, err := os.ReadFile("../docs/operations.md")
	Must(t, err)
	lines := regexp.MustCompile(`(?m)^ACL SETUSER \S+ (.*)$`).FindAllSubmatch(page, -1)
	if len(lines) != 1 {
		t.Fatalf("the page has %d ACL lines, want 1", len(lines))
	}
	return strings.Fields(string(lines[0][1]))
}

// limitedUser makes a user with the documented rules but some, and returns its Config.
func limitedUser(r *Servers, user string, without ...string) redlock.Config {
	r.T.Helper()
	rules := slices.DeleteFunc(documentedRules(r.T), func(rule string) bool { return slices.Contains(without, rule) })
	r.DoAll("ACL", redis.Args{"SETUSER", user}.AddFlat(rules)...)
	return redlock.Config{Prefix: "app:", Credentials: func(context.Context, string) (string, string, error) {
		return user, "PASSWORD", nil
	}}
}

func TestEveryFeatureWorksUnderTheDocumentedACL(t *testing.T) {
	t.Parallel()
	SideBySide(t, map[string][]string{
		"with channels":    nil,
		"without channels": {"&app:*", "+subscribe", "+publish"},
	}, func(t *testing.T, without []string) {
		r := StartGuarded(t, 1, cluster.Options{Real: true, Args: cluster.Evicting("volatile-lru")})
		config := limitedUser(r, "locks", without...)
		if config.RestartGuard = Endless; without != nil {
			config.RestartGuard = ShortSpan // Only a renewal tells a holder that it was revoked.
		}
		client := r.Client(config)
		Must(t, client.Bootstrap(Bounded(t)))
		if node := AwaitVotes(t, client, 1).Nodes[0]; (node.ChannelErr != nil) != (without != nil) {
			t.Fatalf("ChannelErr is %v", node.ChannelErr)
		}
		conform(t, r.In, config)

		handle := detach(t, Obtain(t, client.Mutex("passed on").Lock))
		Unlock(t, Obtain(t, resuming(client.Mutex("passed on"), handle)))
		Must(t, Obtain(t, client.Mutex("passed on").Lock).DetachAs(Bounded(t), "key"))
		Must(t, client.Release(Bounded(t), "passed on", "key"))
		election := client.Election("leader")
		awaitLeader(t, election, "me", Obtain(t, campaign(election, "me")))
		if denials, _ := r.Do(0, "ACL", "LOG").([]any); without == nil && len(denials) > 0 {
			t.Fatalf("the server denied something: %s", denials)
		}
	})
}

func TestGroupsWorkUnderTheDocumentedACLs(t *testing.T) {
	t.Parallel()
	page, err := os.ReadFile("../docs/groups.md")
	Must(t, err)
	g := StartGroups(t, cluster.GroupOptions{Shards: 1}, calm(cluster.GroupOptions{}))
	allow := func(members []*cluster.Member, rules []string, command string) {
		rules = slices.Concat(rules, regexp.MustCompile(`\+`+command+`\|[a-z-]+`).FindAllString(string(page), -1))
		for _, member := range members {
			_, err := member.Do("ACL", redis.Args{"SETUSER", "locks"}.AddFlat(rules)...)
			Must(t, err)
		}
	}
	allow(slices.Concat(g.Each[0].Servers(), g.Each[1].Servers()), documentedRules(t), "cluster")
	allow(g.Each[1].Sentinels(), []string{"on", ">PASSWORD"}, "sentinel")
	client := g.Client(redlock.Config{Prefix: "app:", NoRestartGuard: true, Nodes: []string{
		"locks:PASSWORD@" + g.Each[0].Servers()[0].Addr(),
		"redis://locks:PASSWORD@" + g.Each[1].Sentinels()[0].Addr() + "?username=locks&password=PASSWORD&master_name=" + cluster.MasterName,
	}})
	lease := Lock(t, client.Mutex("job"))
	wantListed(t, client, "", "job")
	Unlock(t, lease)
}

func TestEachCommandOfTheDocumentedACLIsNeeded(t *testing.T) {
	t.Parallel()
	r := StartGuarded(t, 1, RealNodes)
	Must(t, r.Client(redlock.Config{Prefix: "app:"}).Bootstrap(Bounded(t)))
	for _, rule := range documentedRules(t) {
		if !strings.HasPrefix(rule, "+") || rule == "+publish" || rule == "+pubsub|numsub" { // A release that cannot publish tells nobody.
			continue
		}
		t.Run(rule, func(t *testing.T) {
			r := r.In(t)
			client := r.Client(limitedUser(r, "without"+rule, rule))
			health, err := client.Health(Bounded(t))
			if slices.Contains([]string{"+scan", "+getrange", "+subscribe"}, rule) {
				Must(t, err)
			}
			switch rule {
			case "+scan", "+getrange":
				Must(t, errors.Join(listErrors(Bounded(t), client, "")...)) // Only an upgrade needs them.
				err = health.Nodes[0].ACLErr
			case "+subscribe":
				err = health.Nodes[0].ChannelErr
			}
			if rule == "+info" {
				WantText(t, err, "INFO")
			} else {
				WantText(t, err, "its ACL")
			}
			if rule == "+hdel" || rule == "+hscan" || rule == "+hlen" { // An ACL made for the first release lacks them.
				WantText(t, Denial(t, client.Mutex(rule).Lock, redlock.ErrNoQuorum), strings.ToUpper(rule[1:]))
			}
		})
	}
}

func TestKeysForbiddenByTheACLFailOnlyTheirOwnCalls(t *testing.T) {
	t.Parallel()
	r := Start(t, 1, RealNodes)
	r.Do(0, "ACL", "SETUSER", "app", "on", ">pw", "~_redlock:*", "~open:*", "&*", "+@all")
	client := r.Client(redlock.Config{Nodes: []string{"app:pw@" + r.Node(0).Addr()}})
	held := Obtain(t, client.Mutex("open:held").Lock)

	var allowed, forbidden []LockFunc
	for i := range 40 {
		forbidden = append(forbidden, Meanwhile(t, client.Mutex(fmt.Sprint("shut:", i)).Lock))
		allowed = append(allowed, Meanwhile(t, client.Mutex(fmt.Sprint("open:", i)).TryLock))
	}
	for i := range allowed {
		Unlock(t, Obtain(t, allowed[i]))
		WantText(t, Denial(t, forbidden[i], redlock.ErrNoQuorum), "NOPERM")
	}
	Unlock(t, held)
	r.AwaitClean()
}
