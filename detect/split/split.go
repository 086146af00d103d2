// Package split divides labelled rows into training, validation and test parts.
//
// [Grouped] is cross-validation that keeps groups whole. [Paper] gives the very splits of the
// paper's code, which ignore groups.
package split

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
)

// Split lists rows by index. Test is never looked at before everything is chosen and fitted.
type Split struct {
	Train []int
	// Inner holds the pairs on which settings are chosen. Each Fit is part of Train.
	Inner []Holdout
	Test  []int
}

// Holdout is rows to fit on and other rows to check on.
type Holdout struct{ Fit, Check []int }

const (
	// Folds is the number of splits that Grouped makes.
	Folds = 5
	// MinPerClass is the fewest rows of each class that can be split. Grouped needs them in as
	// many different groups.
	MinPerClass = 10
)

// Grouped tests each row once, in five folds that keep groups whole and balance the classes. Within
// a split, each of the other four folds is held out in turn. Groups are numbered from 0.
func Grouped(hallucinated []bool, groups []int, seed uint64) ([]Split, error) {
	if err := checkClasses(hallucinated); err != nil {
		return nil, err
	}
	counts := make([][2]int, slices.Max(groups)+1)
	var spanned [2]int
	for row, group := range groups {
		class := classOf(hallucinated[row])
		if counts[group][class]++; counts[group][class] == 1 {
			spanned[class]++
		}
	}
	for class, n := range spanned {
		if n < MinPerClass {
			return nil, fmt.Errorf("too few groups: the %s rows lie in %d, and splitting needs %d (rows that share a group or a prompt are one group)", classNames[class], n, MinPerClass)
		}
	}
	foldOf := assign(counts, seed)
	rowsOf := func(keep func(fold int) bool) (rows []int) {
		for row, group := range groups {
			if keep(foldOf[group]) {
				rows = append(rows, row)
			}
		}
		return rows
	}
	splits := make([]Split, Folds)
	for test := range splits {
		s := &splits[test]
		s.Train = rowsOf(func(fold int) bool { return fold != test })
		s.Test = rowsOf(func(fold int) bool { return fold == test })
		for offset := 1; offset < Folds; offset++ {
			check := (test + offset) % Folds
			s.Inner = append(s.Inner, Holdout{
				Fit:   rowsOf(func(fold int) bool { return fold != test && fold != check }),
				Check: rowsOf(func(fold int) bool { return fold == check }),
			})
		}
	}
	return splits, nil
}

// assign gives each group, largest first, to the fold that most lacks its classes. Filling an empty
// class comes before balance, so five groups with a class are enough for every fold to have it.
func assign(counts [][2]int, seed uint64) []int {
	var totals [2]float64
	for _, c := range counts {
		totals[0] += float64(c[0])
		totals[1] += float64(c[1])
	}
	order := rand.New(rand.NewPCG(seed, 1)).Perm(len(counts))
	slices.SortStableFunc(order, func(a, b int) int {
		return cmp.Compare(counts[b][0]+counts[b][1], counts[a][0]+counts[a][1])
	})
	var held [Folds][2]int
	foldOf := make([]int, len(counts))
	for _, group := range order {
		var costs [Folds]float64
		for fold := range costs {
			for class, n := range counts[group] {
				costs[fold] += float64(n) / totals[class] * float64(held[fold][class]) / totals[class]
				if n > 0 && held[fold][class] == 0 {
					costs[fold] -= 2
				}
			}
		}
		fold := slices.Index(costs[:], slices.Min(costs[:]))
		foldOf[group] = fold
		held[fold][0] += counts[group][0]
		held[fold][1] += counts[group][1]
	}
	return foldOf
}

// Classes are numbered as the public sets label them.
var classNames = [2]string{"hallucinated", "truthful"}

func classOf(hallucinated bool) int {
	if hallucinated {
		return 0
	}
	return 1
}

func checkClasses(hallucinated []bool) error {
	var counts [2]int
	for _, h := range hallucinated {
		counts[classOf(h)]++
	}
	for class, n := range counts {
		if n == 0 && counts[1-class] > 0 {
			return fmt.Errorf("one class only: all %d rows are %s, and a study needs %s ones too", counts[1-class], classNames[1-class], classNames[class])
		}
	}
	if min(counts[0], counts[1]) < MinPerClass {
		return fmt.Errorf("too few rows: %d truthful and %d hallucinated, and a study needs %d of each", counts[1], counts[0], MinPerClass)
	}
	return nil
}

// Pick returns the values at some rows.
func Pick[T any](values []T, rows []int) []T {
	picked := make([]T, len(rows))
	for i, row := range rows {
		picked[i] = values[row]
	}
	return picked
}

// All returns the indices 0 to n − 1.
func All(n int) []int {
	all := make([]int, n)
	for i := range all {
		all[i] = i
	}
	return all
}
