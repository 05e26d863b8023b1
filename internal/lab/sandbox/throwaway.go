package sandbox

import "context"

// Throwaway runs an empty cluster in a folder of its own, from the binaries that
// [FindBinDir] finds. Remove stops it and deletes the folder.
func Throwaway(ctx context.Context, settings ...string) (cluster *Cluster, remove func(), err error) {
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
	if cluster, err = folder.NewCluster("pg", binDir); err == nil {
		if err = cluster.Init(ctx); err == nil {
			err = cluster.Start(ctx, settings...)
		}
	}
	if err != nil {
		remove()
		return nil, nil, err
	}
	return cluster, remove, nil
}
