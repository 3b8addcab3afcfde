package host

import (
	"testing"
	"testing/fstest"
)

func fake(files map[string]string) system {
	root := fstest.MapFS{"proc/meminfo": {Data: []byte("MemTotal: 67108864 kB\nMemFree: 1 kB\nMemAvailable: 33554432 kB\n")}}
	for name, text := range files {
		root[name] = &fstest.MapFile{Data: []byte(text + "\n")}
	}
	return system{root}
}

func TestContainerLimits(t *testing.T) {
	machine := Memory{64 << 30, 32 << 30}
	for name, c := range map[string]struct {
		files  map[string]string
		quota  int
		memory Memory
	}{
		"no cgroups": {nil, unlimited, machine},
		"version 2 without limits": {map[string]string{
			"proc/self/cgroup": "0::/", "sys/fs/cgroup/cpu.max": "max 100000", "sys/fs/cgroup/memory.max": "max",
		}, unlimited, machine},
		"version 2": {map[string]string{
			"proc/self/cgroup":          "0::/",
			"sys/fs/cgroup/cpu.max":     "200000 100000",
			"sys/fs/cgroup/memory.max":  "1073741824",
			"sys/fs/cgroup/memory.stat": "anon 1000\nfile 900000000\nshmem 24",
		}, 2, Memory{1 << 30, 1<<30 - 1024}},
		"version 2 with a tighter parent": {map[string]string{
			"proc/self/cgroup":                 "0::/pod/app",
			"sys/fs/cgroup/pod/cpu.max":        "50000 100000",
			"sys/fs/cgroup/pod/app/cpu.max":    "400000 100000",
			"sys/fs/cgroup/pod/memory.max":     "4096",
			"sys/fs/cgroup/pod/app/memory.max": "8192",
		}, 1, Memory{4096, 4096}},
		"version 1 with the host's path": {map[string]string{
			"proc/self/cgroup":                            "5:pids:/docker/a\n4:memory:/docker/a\n2:cpu,cpuacct:/docker/a",
			"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us":  "350000",
			"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us": "100000",
			"sys/fs/cgroup/memory/memory.limit_in_bytes":  "8192",
			"sys/fs/cgroup/memory/memory.stat":            "rss 5\nshmem 1\ntotal_rss 100\ntotal_shmem 2",
		}, 3, Memory{8192, 8090}},
		"version 1 without limits": {map[string]string{
			"proc/self/cgroup":                           "4:memory:/\n1:cpu:/",
			"sys/fs/cgroup/cpu/cpu.cfs_quota_us":         "-1",
			"sys/fs/cgroup/cpu/cpu.cfs_period_us":        "100000",
			"sys/fs/cgroup/memory/memory.limit_in_bytes": "9223372036854771712",
		}, unlimited, machine},
	} {
		if s := fake(c.files); s.quota() != c.quota || s.memory() != c.memory {
			t.Errorf("%s: got %d processors and %v, want %d and %v", name, s.quota(), s.memory(), c.quota, c.memory)
		}
	}
}

func TestSiblingThreadsAreOneCore(t *testing.T) {
	s := fake(map[string]string{
		"sys/devices/system/cpu/cpu0/topology/thread_siblings_list": "0,2",
		"sys/devices/system/cpu/cpu1/topology/thread_siblings_list": "1,3",
		"sys/devices/system/cpu/cpu2/topology/thread_siblings_list": "0,2",
	})
	if got := s.cores([]int{0, 1, 2, 8, 9}); got != 4 {
		t.Errorf("got %d cores, want two that are listed and two that are not", got)
	}
}
