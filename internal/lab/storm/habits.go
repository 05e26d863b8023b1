package storm

import "fmt"

// A Habit gives the statements of each round on one connection, from round 0.
type Habit func(round int) []string

const columns = "(id int PRIMARY KEY, name text, note text)"

func fill(table string, rows int) string {
	return fmt.Sprintf("INSERT INTO %s SELECT g, md5(g::text), 'note' FROM generate_series(1, %d) g", table, rows)
}

// Pooled keeps a number of tables and reuses them in turn, as ERP platforms do.
func Pooled(tables, rows int) Habit {
	return func(round int) []string {
		table := fmt.Sprintf("t_%d", round%tables)
		prepare := "TRUNCATE " + table
		if round < tables {
			prepare = "CREATE TEMP TABLE " + table + " " + columns
		}
		return []string{prepare, fill(table, rows), "ANALYZE " + table, "SELECT count(*) FROM " + table}
	}
}

// CreateAndDrop makes a new table for each round.
func CreateAndDrop(int) []string {
	return []string{"CREATE TEMP TABLE scratch " + columns, fill("scratch", 20), "DROP TABLE scratch"}
}

// OnCommitDelete inserts one row at a time into a table that every commit empties.
func OnCommitDelete(round int) []string {
	if round == 0 {
		return []string{"CREATE TEMP TABLE staging " + columns + " ON COMMIT DELETE ROWS"}
	}
	return []string{"INSERT INTO staging VALUES (1, 'name', 'note')"}
}

// Spill is a report that sorts about 15 MB, which is more than the default work_mem holds.
func Spill(int) []string {
	return []string{
		"SELECT count(line) FROM (SELECT repeat('x', 500) || g line FROM generate_series(1, 30000) g ORDER BY -g OFFSET 0) report",
	}
}
