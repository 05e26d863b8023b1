// Package setup is the one definition of a setup that is as it should be.
// Doctor reports what it finds missing, and provision plans a step for each.
//
// [Observed] is what a server and its host have. A [Place] is one tablespace
// there, and [Wanted] is what it should have. A [Checker] compares the two, and
// returns a [Gap] for each difference. Nothing here changes anything.
package setup
