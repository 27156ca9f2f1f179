package main

// A table that checks fences. A lock alone cannot stop a holder that was paused
// past its lease from writing; the row's fence does.

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/url"

	_ "modernc.org/sqlite" // The driver.
)

var (
	errNoSuchItem = errors.New("no such item")
	errSoldOut    = errors.New("sold out")
	errStale      = errors.New("a later holder has the item")
)

const schema = `
	CREATE TABLE IF NOT EXISTS items (name TEXT PRIMARY KEY, stock INTEGER NOT NULL, fence BIGINT NOT NULL DEFAULT 0);
	INSERT OR IGNORE INTO items (name, stock) VALUES ('widget', 100);`

type store struct{ db *sql.DB }

func openStore(file string) (*store, error) {
	db, err := sql.Open("sqlite", "file:"+url.PathEscape(file)+"?_pragma=busy_timeout(10000)")
	if err != nil {
		return nil, err
	}
	if _, err := db.Exec(schema); err != nil {
		return nil, errors.Join(fmt.Errorf("%s: %w", file, err), db.Close())
	}
	return &store{db}, nil
}

// claim reads the stock and raises the row's fence in one step. With a plain
// read, an earlier holder could still write between it and this holder's write.
func (s *store) claim(ctx context.Context, item string, fence uint64) (stock int, err error) {
	var highest uint64
	err = s.db.QueryRowContext(ctx, `UPDATE items SET fence = max(fence, ?) WHERE name = ? RETURNING stock, fence`,
		fence, item).Scan(&stock, &highest)
	switch {
	case errors.Is(err, sql.ErrNoRows):
		return 0, errNoSuchItem
	case highest > fence:
		return 0, errStale
	}
	return stock, err
}

// write fails with errStale if a later holder has claimed the item.
func (s *store) write(ctx context.Context, item string, stock int, fence uint64) error {
	result, err := s.db.ExecContext(ctx, `UPDATE items SET stock = ?1, fence = ?2 WHERE name = ?3 AND fence <= ?2`,
		stock, fence, item)
	if err != nil {
		return err
	}
	rows, err := result.RowsAffected()
	if err == nil && rows == 0 {
		return errStale
	}
	return err
}
