package sandbox

import "context"

// Throwaway runs an empty cluster in a folder of its own, from the binaries that
// [FindBinDir] finds. Remove stops it and deletes the folder.
func Throwaway(ctx context.Context, settings ...string) (cluster *Cluster, remove func(), err error) {
	if err := HideSystemd(); err != nil {
		return nil, nil, err
	}
	binDir, err := FindBinDir()
	if err != nil {
		return nil, nil, err
	}
	folder, err := NewFolder(DefaultParent)
	if err != nil {
		return nil, nil, err
	}
	remove = func() {
		if cluster != nil {
			cluster.Stop(Immediate)
		}
		_ = folder.Remove() // what stays is swept at the next start
	}
	cluster, err = folder.NewCluster("pg", binDir)
	if err == nil {
		err = cluster.Init(ctx)
	}
	if err == nil {
		err = cluster.Start(ctx, settings...)
	}
	if err != nil {
		remove()
		return nil, nil, err
	}
	return cluster, remove, nil
}
