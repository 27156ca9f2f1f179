// Package overview lets the command see the names that are waited for and not held, without
// adding to the public API.
package overview

// InUse is like Client.List, for every name that has a holder or a caller. When the nodes cannot be sure, it
// returns what they show beside the error. Package redlock sets it, to a
// func(*redlock.Client, context.Context, string) ([]redlock.Status, error): a type that cannot be
// named here, since redlock imports this package.
var InUse any
