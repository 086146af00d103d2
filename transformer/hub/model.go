package hub

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/midlayer/midlayer/safetensors"
)

// Snapshot is a model on the local disk.
type Snapshot struct {
	Folder string
	Commit string // empty if the model was given as a folder
	// Unchecked says why the Hub could not confirm that this cached copy is current, or is nil.
	Unchecked error
}

// Model returns the folder that holds a model's configuration, tokenizer and safetensors weights.
// The argument is a folder, returned as it is, or a name on the Hub with an optional @revision.
// When the Hub cannot be asked, a complete cached copy is used.
func (c *Client) Model(ctx context.Context, model string) (Snapshot, error) {
	return c.snapshot(ctx, model, true)
}

// Tokenizer is like [Client.Model], but leaves out the weights.
func (c *Client) Tokenizer(ctx context.Context, model string) (Snapshot, error) {
	return c.snapshot(ctx, model, false)
}

// smallFiles is all that is fetched besides weights, as far as a model has them.
var smallFiles = []string{
	"config.json", "generation_config.json",
	"tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "chat_template.jinja", "chat_template.json",
	"modules.json", "sentence_bert_config.json", "1_Pooling/config.json",
}

var (
	namePattern   = regexp.MustCompile(`^(\w([\w.-]{0,94}\w)?/)?\w([\w.-]{0,94}\w)?$`)
	commitPattern = regexp.MustCompile(`^[0-9a-f]{40}$`)
)

// repository is one revision of one model, during one call.
type repository struct {
	*session
	name, revision string
	weights        bool
}

func (c *Client) snapshot(ctx context.Context, model string, weights bool) (Snapshot, error) {
	info, err := os.Stat(model)
	switch {
	case err == nil && info.IsDir():
		return Snapshot{Folder: model}, nil
	case err == nil:
		return Snapshot{}, fmt.Errorf("model %q is a file; give the folder that holds config.json and the safetensors weights", model)
	case errors.Is(err, fs.ErrPermission) && !namePattern.MatchString(model):
		return Snapshot{}, err
	}
	r := &repository{weights: weights}
	r.name, r.revision, _ = strings.Cut(model, "@")
	r.revision = cmp.Or(r.revision, "main")
	if !namePattern.MatchString(r.name) || strings.Contains(r.name, "--") || strings.Contains(r.name, "..") || !isPlainPath(r.revision) {
		return Snapshot{}, fmt.Errorf("model %q: no such folder, and not a Hub name such as owner/name or owner/name@revision", model)
	}
	if c.Cache == "" {
		return Snapshot{}, fmt.Errorf("model %q: there is no folder to cache it in; set HF_HOME", model)
	}
	if r.session, err = c.hubSession(model); err != nil {
		return Snapshot{}, err
	}
	snapshot, err := r.resolve(ctx)
	if err != nil {
		return Snapshot{}, fmt.Errorf("model %q: %w", model, err)
	}
	return snapshot, nil
}

func (r *repository) resolve(ctx context.Context) (Snapshot, error) {
	cached, incomplete := r.cached()
	if r.Offline {
		if incomplete != nil {
			return Snapshot{}, fmt.Errorf("%w, and HF_HUB_OFFLINE forbids a download", incomplete)
		}
		return cached, nil
	}
	// With a copy at hand, a struggling server is not worth waiting for.
	r.impatient = incomplete == nil
	commit, files, err := r.lookUp(ctx)
	if err != nil {
		if incomplete != nil && errors.As(err, new(*silenceError)) {
			return Snapshot{}, fmt.Errorf("%w; %w", incomplete, err)
		}
		if incomplete != nil || ctx.Err() != nil || hasCode(err, revisionNotFound) {
			return Snapshot{}, r.explain(err)
		}
		cached.Unchecked = r.explain(err)
		return cached, nil
	}
	r.impatient = false
	if err := r.complete(ctx, commit, files); err != nil {
		return Snapshot{}, r.explain(err)
	}
	r.saveRef(commit)
	return Snapshot{Folder: r.snapshotPath(commit, ""), Commit: commit}, nil
}

// cached returns the copy that the revision last pointed to, or says why it cannot be used.
func (r *repository) cached() (Snapshot, error) {
	commit := r.readRef()
	if commit == "" {
		return Snapshot{}, errors.New("no such folder, nor a cached copy")
	}
	files := r.readListing(commit)
	if files == nil {
		files = r.guessListing(commit)
	}
	needed, err := r.needed(commit, files)
	if err != nil {
		return Snapshot{}, fmt.Errorf("the cached copy is incomplete (%w)", err)
	}
	if missing := r.missing(commit, files, needed); len(missing) > 0 {
		return Snapshot{}, fmt.Errorf("the cached copy lacks %q", missing[0])
	}
	return Snapshot{Folder: r.snapshotPath(commit, ""), Commit: commit}, nil
}

// needed picks the files to have. It names the shards only once their index is in the snapshot.
func (r *repository) needed(commit string, files listing) ([]string, error) {
	names := slices.DeleteFunc(slices.Clone(smallFiles), func(name string) bool { return !files.has(name) })
	if !r.weights {
		return names, nil
	}
	weights, err := safetensors.WeightsFile(slices.Sorted(maps.Keys(files)))
	if err != nil {
		return nil, err
	}
	if !files.has("config.json") {
		return nil, errors.New("no config.json")
	}
	if weights == safetensors.SingleName {
		return append(names, weights), nil
	}
	if len(r.missing(commit, files, []string{weights})) > 0 {
		return []string{weights}, nil
	}
	index, err := safetensors.ReadIndex(r.snapshotPath(commit, weights))
	if err != nil {
		return nil, err
	}
	for _, shard := range index.Shards() {
		if !files.has(shard) {
			return nil, fmt.Errorf("no %q, which its index names", shard)
		}
		names = append(names, shard)
	}
	return names, nil
}

// missing returns those of names that the snapshot lacks or holds at the wrong size.
func (r *repository) missing(commit string, files listing, names []string) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool {
		return hasSize(r.snapshotPath(commit, name), files[name].Size)
	})
}

// complete downloads what the snapshot lacks, in two rounds if an index must first name the shards.
func (r *repository) complete(ctx context.Context, commit string, files listing) error {
	unsaved := r.saveListing(commit, files)
	for range 2 {
		needed, err := r.needed(commit, files)
		if err != nil {
			return err
		}
		missing := r.missing(commit, files, needed)
		if len(missing) > 0 && unsaved != nil {
			return unsaved
		}
		for _, name := range missing {
			r.report(0, files[name].Size, 0)
		}
		err = inParallel(ctx, missing, func(ctx context.Context, name string) error {
			return r.fetch(ctx, commit, name, files[name])
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// fetch brings one file into the blob store and links it into the snapshot.
func (r *repository) fetch(ctx context.Context, commit, name string, file listed) error {
	d := download{url: r.address(r.name, "resolve", commit, name), hash: file.hash(), size: file.Size}
	if !hashPattern.MatchString(d.hash) {
		// The Hub hides a gated model's hashes. Asking for the file draws the real refusal.
		err := r.retry(ctx, func() error { return r.get(ctx, d.url, nil, r.lookupTimeout(), ignoreBody) })
		return cmp.Or(err, fmt.Errorf("the server gives no valid hash for %q", name))
	}
	d.path, d.lockPath = r.path("blobs", d.hash), r.lockPath(d.hash)
	d.link = r.snapshotPath(commit, name)
	if err := r.download(ctx, d); err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}

// explain turns the Hub's refusals into what the user can do about them.
func (r *repository) explain(err error) error {
	var refusal *statusError
	switch {
	case !errors.As(err, &refusal):
		return err
	case refusal.code == gatedRepository && r.Token == "":
		return fmt.Errorf("it is gated: ask for access at %s, then set HF_TOKEN to your access token", r.page())
	case refusal.code == gatedRepository:
		return fmt.Errorf("it is gated, and your token has no access: ask for it at %s, and let the token read gated models", r.page())
	case refusal.code == revisionNotFound:
		return fmt.Errorf("it has no revision %q", r.revision)
	case refusal.status == 401 && r.Token != "" && strings.HasPrefix(refusal.message, "Invalid credentials"):
		return errors.New("the Hub refused your token; replace or unset HF_TOKEN or the token file")
	case refusal.lookup && refusal.status == 404 && refusal.code == "" && r.revision != "main": // mirrors send no code
		return fmt.Errorf("no such model, or it has no revision %q (%w)", r.revision, err)
	case refusal.lookup && slices.Contains([]int{401, 403, 404}, refusal.status):
		return fmt.Errorf("no such folder, and no such model that you may read: check the name, or set HF_TOKEN for a private model (%w)", err)
	}
	return err
}

// isPlainPath reports whether a slash-separated path stays within its folder on every system.
func isPlainPath(path string) bool {
	return path != "." && fs.ValidPath(path) && filepath.IsLocal(path) && !strings.ContainsAny(path, `\:`)
}
