package transformer

import "github.com/midlayer/midlayer/tensor"

// tree is a batch: whole rows packed as a prefix tree (a trie of tokens), so that a shared prefix is
// computed once and nothing is padded. Nodes are numbered with ancestors first. A node's number is
// both its row of the residual stream and its slot in the KV cache.
type tree struct {
	tokens   []int32 // of each node
	branches []branch
}

// branch is one row's path through the tree.
type branch struct {
	Row
	index int           // among the caller's rows
	read  []int32       // the tokens that go through the model
	path  []tensor.Span // their nodes
	fresh int           // how many nodes, at the end of the path, it shares with no earlier row
}

// newTree packs rows, in the given sorted order, until the next would pass capacity nodes. It takes
// at least one row.
func newTree(rows []Row, order []int, capacity int, hooks *Hooks) *tree {
	t := &tree{}
	var previous branch
	for _, index := range order {
		read := hooks.tokensRead(rows[index])
		shared := commonPrefix(read, previous.read)
		fresh := len(read) - shared
		if len(t.branches) > 0 && len(t.tokens)+fresh > capacity {
			break
		}
		path := extendPath(pathPrefix(previous.path, shared), tensor.Span{Slot: len(t.tokens), Len: fresh})
		previous = branch{rows[index], index, read, path, fresh}
		t.branches = append(t.branches, previous)
		t.tokens = append(t.tokens, read[shared:]...)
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
				run.Path = pathPrefix(b.path, len(b.read)-left)
			}
			chunks[node/size] = append(chunks[node/size], run)
			node += count
		}
	}
	return chunks
}

// appendNodes appends the nodes of the positions [from, to).
func (b *branch) appendNodes(nodes []int32, from, to int) []int32 {
	for _, span := range b.path {
		for i := max(from, 0); i < min(to, span.Len); i++ {
			nodes = append(nodes, int32(span.Slot+i))
		}
		from, to = from-span.Len, to-span.Len
	}
	return nodes
}

// firstHooked returns the first position that a hook looks at: the answer's first token, or its last.
func (b *branch) firstHooked(everyToken bool) int {
	if everyToken {
		return b.Start
	}
	return len(b.Tokens) - 1
}

// pathPrefix returns a copy of the first positions of path, with room for one more span.
func pathPrefix(path []tensor.Span, positions int) []tensor.Span {
	return appendPathPrefix(make([]tensor.Span, 0, len(path)+1), path, positions)
}

// appendPathPrefix appends the spans of the first positions of path.
func appendPathPrefix(dst, path []tensor.Span, positions int) []tensor.Span {
	for i := 0; positions > 0; i++ {
		dst = append(dst, tensor.Span{Slot: path[i].Slot, Len: min(path[i].Len, positions)})
		positions -= path[i].Len
	}
	return dst
}

// extendPath adds a span, which may be empty. It merges it with the path's last span if they are adjacent.
func extendPath(path []tensor.Span, span tensor.Span) []tensor.Span {
	if last := len(path) - 1; last >= 0 && path[last].Slot+path[last].Len == span.Slot {
		path[last].Len += span.Len
	} else if span.Len > 0 {
		path = append(path, span)
	}
	return path
}
