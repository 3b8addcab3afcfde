package hub

import (
	"context"
	"encoding/json"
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

// list returns the head of the repository's main branch. Everything later is
// asked for by commit, so that a push cannot mix two versions.
func (c *client) list(ctx context.Context, folder string) (*snapshot, error) {
	var info struct{ SHA string }
	if _, err := c.getJSON(ctx, c.endpoint.JoinPath("api/models", c.repository), &info); err != nil {
		return nil, err
	}
	if !commitPattern.MatchString(info.SHA) {
		return nil, fmt.Errorf("the hub names its commit %.100q", info.SHA)
	}
	s := &snapshot{Commit: info.SHA, Listed: time.Now().UTC(), folder: filepath.Join(folder, info.SHA)}

	page := c.endpoint.JoinPath("api/models", c.repository, "tree", s.Commit)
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
		var err error
		if page, err = c.getJSON(ctx, page, &entries); err != nil {
			return nil, err
		}
		for _, e := range entries {
			if e.Type == "file" && e.LFS != nil {
				s.Files = append(s.Files, file{Path: e.Path, Size: e.Size, SHA256: e.LFS.OID})
			} else if e.Type == "file" {
				s.Files = append(s.Files, file{Path: e.Path, Size: e.Size, GitBlob: e.OID})
			}
		}
	}
	slices.SortFunc(s.Files, func(a, b file) int { return strings.Compare(a.Path, b.Path) })
	return s, nil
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
				return fmt.Errorf("%s does not answer like the hub: %s", c.endpoint.Host, modelfile.Describe(body))
			}
			if match := nextPattern.FindStringSubmatch(strings.Join(response.Header.Values("Link"), ",")); match != nil {
				next, err = response.Request.URL.Parse(match[1])
			}
			return err
		})
	})
	return next, err
}
