package transformer

import (
	"slices"

	"github.com/midlayer/midlayer/tensor"
)

// tree is a batch: whole rows packed as a prefix tree. Its nodes are numbered so that ancestors
// come first, and a node's number is both its row of the residual stream and its cache slot.
type tree struct {
	tokens   []int32 // of each node
	branches []branch
}

// branch is one row's way through the tree.
type branch struct {
	Row
	index int           // among the caller's rows
	path  []tensor.Span // the nodes of all its tokens
	fresh int           // how many of them, at the end, no earlier row has
}

// sortedOrder returns row numbers in the order that puts equal prefixes side by side.
func sortedOrder(rows []Row) []int {
	order := make([]int, len(rows))
	for i := range order {
		order[i] = i
	}
	slices.SortStableFunc(order, func(a, b int) int { return slices.Compare(rows[a].Tokens, rows[b].Tokens) })
	return order
}

// growTree packs rows from the front of order, at least one, into at most capacity nodes.
func growTree(rows []Row, order []int, capacity int) *tree {
	t := &tree{}
	var previous branch
	for _, index := range order {
		row := rows[index]
		shared := commonPrefix(row.Tokens, previous.Tokens)
		fresh := len(row.Tokens) - shared
		if len(t.branches) > 0 && len(t.tokens)+fresh > capacity {
			break
		}
		path := extendPath(cutPath(previous.path, shared), tensor.Span{Slot: len(t.tokens), Len: fresh})
		previous = branch{row, index, path, fresh}
		t.branches = append(t.branches, previous)
		t.tokens = append(t.tokens, row.Tokens[shared:]...)
	}
	return t
}

func commonPrefix(a, b []int32) (length int) {
	for length < min(len(a), len(b)) && a[length] == b[length] {
		length++
	}
	return length
}

// runs cuts the tree into chunks of size nodes and returns the runs of each.
func (t *tree) runs(size int) [][]tensor.Run {
	chunks := make([][]tensor.Run, ceilDiv(len(t.tokens), size))
	node := 0
	for _, b := range t.branches {
		for left := b.fresh; left > 0; {
			count := min(left, size-node%size)
			left -= count
			run := tensor.Run{Path: b.path, Tokens: count}
			if left > 0 {
				run.Path = cutPath(b.path, len(b.Tokens)-left)
			}
			chunks[node/size] = append(chunks[node/size], run)
			node += count
		}
	}
	return chunks
}

// appendNodes appends the nodes of the positions from to to-1.
func (b *branch) appendNodes(nodes []int32, from, to int) []int32 {
	for _, span := range b.path {
		for i := max(from, 0); i < min(to, span.Len); i++ {
			nodes = append(nodes, int32(span.Slot+i))
		}
		from, to = from-span.Len, to-span.Len
	}
	return nodes
}

// focusStart is the first position that a hook on every focus token, or on the last, looks at.
func (b *branch) focusStart(everyToken bool) int {
	if everyToken {
		return b.Start
	}
	return len(b.Tokens) - 1
}

// cutPath returns a copy of the first positions of path, with room for one more span.
func cutPath(path []tensor.Span, positions int) []tensor.Span {
	return appendCut(make([]tensor.Span, 0, len(path)+1), path, positions)
}

// appendCut appends the spans of the first positions of path.
func appendCut(dst, path []tensor.Span, positions int) []tensor.Span {
	for i := 0; positions > 0; i++ {
		dst = append(dst, tensor.Span{Slot: path[i].Slot, Len: min(path[i].Len, positions)})
		positions -= path[i].Len
	}
	return dst
}

// extendPath adds a span, which may be empty, and joins it to the last one if they touch.
func extendPath(path []tensor.Span, span tensor.Span) []tensor.Span {
	if last := len(path) - 1; last >= 0 && path[last].Slot+path[last].Len == span.Slot {
		path[last].Len += span.Len
	} else if span.Len > 0 {
		path = append(path, span)
	}
	return path
}
