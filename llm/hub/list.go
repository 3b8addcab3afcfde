package hub

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/heddle/heddle/internal/modelfile"
)

const (
	maxPageBytes = 16 << 20
	maxPages     = 100 // of a thousand files each
)

var (
	commitPattern = regexp.MustCompile(`^[0-9a-f]{40}$`)
	nextPattern   = regexp.MustCompile(`<([^>]*)>\s*;\s*rel="?next\b`)
)

// list returns the commit that the revision names now. Everything later is asked
// for by commit, so that a push cannot mix two versions.
func (c *client) list(ctx context.Context) (*snapshot, error) {
	record := c.endpoint.JoinPath("api/models", c.repository)
	if c.revision != mainBranch {
		record = record.JoinPath("revision", url.PathEscape(c.revision))
	}
	var info struct{ SHA string }
	if _, err := c.getJSON(ctx, record, &info); err != nil {
		return nil, err
	}
	s, err := c.newSnapshot(info.SHA)
	if err == nil {
		s.Files, err = c.listFiles(ctx, s.Commit)
	}
	return s, err
}

// listServed is for a mirror whose record names a commit that it does not serve. It
// goes by the revision's name instead, and only checksums keep two versions apart.
func (c *client) listServed(ctx context.Context) (*snapshot, error) {
	c.branch, c.served = c.revision, ""
	files, errList := c.listFiles(ctx, c.revision)
	probe := "config.json"
	if i := slices.IndexFunc(files, func(f file) bool { return f.Size > 0 && modelfile.IsLocal(f.Path) && f.Path[0] != '.' }); i >= 0 {
		probe = files[i].Path
	}
	// Hugging Face's tools learn the commit from a HEAD, and a mirror may give it for nothing else.
	if err := c.do(ctx, http.MethodHead, c.fileURL(new(snapshot), probe), "", func(*http.Response) error { return nil }); c.served == "" {
		return nil, errors.Join(errors.New("the hub does not say which commit it serves"), err)
	}
	s, err := c.newSnapshot(c.served)
	if err != nil {
		return nil, err
	}
	if s.Files = files; errList != nil {
		s.Files, err = c.listFiles(ctx, s.Commit)
	}
	return s, err
}

func (c *client) newSnapshot(commit string) (*snapshot, error) {
	switch {
	case !commitPattern.MatchString(commit):
		return nil, fmt.Errorf("the hub names its commit %.100q", commit)
	case commitPattern.MatchString(c.revision) && commit != c.revision:
		return nil, fmt.Errorf("the hub offers the commit %s in place of %s", commit, c.revision)
	}
	folder := filepath.Join(c.folder(c.repository), commit)
	return &snapshot{Commit: commit, Listed: time.Now().UTC(), Revisions: []string{c.revision}, folder: folder, fresh: true}, nil
}

func (c *client) listFiles(ctx context.Context, revision string) (files []file, err error) {
	page := c.endpoint.JoinPath("api/models", c.repository, "tree", url.PathEscape(revision))
	page.RawQuery = "recursive=true&expand=false"
	for pages := 0; page != nil; pages++ {
		if pages == maxPages {
			return nil, fmt.Errorf("the list of files is longer than %d pages", maxPages)
		}
		var entries []struct {
			Type, Path, OID string
			Size            int64
			LFS             *struct{ OID string }
		}
		if page, err = c.getJSON(ctx, page, &entries); err != nil {
			return nil, err
		}
		for _, e := range entries {
			if e.Type == "file" && e.LFS != nil {
				files = append(files, file{Path: e.Path, Size: e.Size, SHA256: e.LFS.OID})
			} else if e.Type == "file" {
				files = append(files, file{Path: e.Path, Size: e.Size, GitBlob: e.OID})
			}
		}
	}
	slices.SortFunc(files, func(a, b file) int { return strings.Compare(a.Path, b.Path) })
	return files, nil
}

// getJSON decodes one page into v, and returns the next page, if there is one.
func (c *client) getJSON(ctx context.Context, page *url.URL, v any) (next *url.URL, err error) {
	err = retry(ctx, func() (bool, error) {
		return false, c.get(ctx, page, "", func(response *http.Response) error {
			body, err := io.ReadAll(io.LimitReader(response.Body, maxPageBytes))
			if err != nil {
				return err
			}
			if json.Unmarshal(body, v) != nil {
				return fmt.Errorf("%s does not answer like the hub: %s", c.endpoint.Host+page.EscapedPath(), modelfile.Describe(body))
			}
			if match := nextPattern.FindStringSubmatch(strings.Join(response.Header.Values("Link"), ",")); match != nil {
				next, err = response.Request.URL.Parse(match[1])
			}
			return err
		})
	})
	return next, err
}
