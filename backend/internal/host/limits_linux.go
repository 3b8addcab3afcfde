package host

import (
	"cmp"
	"fmt"
	"io/fs"
	"iter"
	"os"
	"path"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

var thisSystem = system{os.DirFS("/")}

func physicalCores() int {
	var allowed unix.CPUSet
	var cpus []int
	if unix.SchedGetaffinity(0, &allowed) != nil {
		return min(runtime.NumCPU(), thisSystem.quota())
	}
	for cpu := 0; len(cpus) < allowed.Count(); cpu++ {
		if allowed.IsSet(cpu) {
			cpus = append(cpus, cpu)
		}
	}
	return min(thisSystem.cores(cpus), thisSystem.quota())
}

// ReadMemory returns the machine's memory, within any container's limit.
func ReadMemory() Memory { return thisSystem.memory() }

// A system reads /proc and /sys. What is missing there sets no limit.
type system struct{ root fs.FS }

func (s system) read(name ...string) string {
	text, _ := fs.ReadFile(s.root, strings.TrimPrefix(path.Join(name...), "/"))
	return string(text)
}

// cores counts the physical cores under the given logical ones.
func (s system) cores(cpus []int) int {
	cores := map[string]bool{}
	for _, cpu := range cpus {
		siblings := s.read(fmt.Sprintf("sys/devices/system/cpu/cpu%d/topology/thread_siblings_list", cpu))
		cores[cmp.Or(siblings, strconv.Itoa(cpu))] = true
	}
	return len(cores)
}

// quota returns the whole processors' worth of time that the container may use.
// GOMAXPROCS rounds that up, and to at least two, which would get spinning
// workers throttled.
func (s system) quota() int {
	least := int64(unlimited)
	for dir := range s.cgroups("cpu") {
		text := cmp.Or(s.read(dir, "cpu.max"), s.read(dir, "cpu.cfs_quota_us")+s.read(dir, "cpu.cfs_period_us"))
		var quota, period int64
		if _, err := fmt.Sscan(text, &quota, &period); err == nil && quota > 0 && period > 0 {
			least = min(least, max(quota/period, 1))
		}
	}
	return int(least)
}

func (s system) memory() Memory {
	m, info := Memory{unlimited, unlimited}, s.read("proc/meminfo")
	if total, available := field(info, "MemTotal:"), field(info, "MemAvailable:"); available > 0 {
		m = Memory{total << 10, available << 10}
	}
	for dir := range s.cgroups("memory") {
		var limit int64
		if _, err := fmt.Sscan(cmp.Or(s.read(dir, "memory.max"), s.read(dir, "memory.limit_in_bytes")), &limit); err != nil {
			continue
		}
		// Cached files count against the limit too, but give way.
		stat := s.read(dir, "memory.stat")
		used := field(stat, "total_rss") + field(stat, "total_shmem") // version 1
		if used == 0 {
			used = field(stat, "anon") + field(stat, "shmem")
		}
		m = Memory{min(m.Total, limit), min(m.Available, max(limit-used, 0))}
	}
	return m
}

// field returns the number after a word, or 0.
func field(text, word string) int64 {
	words := strings.Fields(text)
	if i := slices.Index(words, word); i >= 0 && i+1 < len(words) {
		n, _ := strconv.ParseInt(words[i+1], 10, 64)
		return n
	}
	return 0
}

// cgroups yields the directories whose limits apply to this process: its own
// and those above, in version 2 and under a controller of version 1.
func (s system) cgroups(controller string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for line := range strings.Lines(s.read("proc/self/cgroup")) {
			_, rest, _ := strings.Cut(strings.TrimSpace(line), ":")
			controllers, own, _ := strings.Cut(rest, ":")
			if controllers != "" && !slices.Contains(strings.Split(controllers, ","), controller) {
				continue
			}
			for dir := path.Join("/", own); ; dir = path.Dir(dir) {
				if !yield(path.Join("sys/fs/cgroup", controllers, dir)) {
					return
				}
				if dir == "/" {
					break
				}
			}
		}
	}
}
