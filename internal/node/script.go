package node

import (
	"cmp"

	"github.com/gomodule/redigo/redis"
)

// Run calls a script by its digest, and sends its text only if the server lacks it. Args begin with the number of keys.
func (c *Conn) Run(script string, args redis.Args) (any, error) {
	call := append(redis.Args{"EVALSHA", redis.NewScript(0, script).Hash()}, args...)
	if value, err := c.Do("EVALSHA", call[1:]...); !hasCode(err, "NOSCRIPT") {
		return value, err
	}
	replies, err := c.doAll(redis.Args{"SCRIPT", "LOAD", script}, call)
	if err != nil {
		return nil, err
	}
	return replies[1].value, cmp.Or(replies[0].err, replies[1].err)
}
