// Command serve runs driver.Serve.
package main

import "github.com/redlock/redlock/test/driver"

func main() { driver.Serve() }
