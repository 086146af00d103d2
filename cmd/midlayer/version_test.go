package main

import (
	"runtime/debug"
	"testing"
)

func TestOrigin(t *testing.T) {
	const hash, untagged = "0123456789abcdef0123456789abcdef01234567", "v0.0.0-20260102030405-0123456789ab"
	for name, test := range map[string]struct{ version, revision, modified, want string }{
		"a clean checkout":       {untagged, hash, "false", hash},
		"an edited checkout":     {untagged + "+dirty", hash, "true", hash + " with uncommitted changes"},
		"go install":             {untagged, "", "", hash[:12]},
		"go install after a tag": {"v1.2.4-0.20260102030405-0123456789ab", "", "", hash[:12]},
		"go install of a tag":    {"v1.2.3", "", "", "not recorded"},
		"go run":                 {"(devel)", "", "", "not recorded"},
	} {
		build := &debug.BuildInfo{Main: debug.Module{Version: test.version}}
		if test.revision != "" {
			build.Settings = []debug.BuildSetting{{Key: "vcs.revision", Value: test.revision}, {Key: "vcs.modified", Value: test.modified}}
		}
		if version, commit := origin(build); version != test.version || commit != test.want {
			t.Errorf("%s: got %q and %q, want %q and %q", name, version, commit, test.version, test.want)
		}
	}
}
