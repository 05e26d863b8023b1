package pgstat

import "reflect"

// UnknownDatabase returns a database whose readings are all missing for one reason.
func UnknownDatabase(name string, why *Reason) *Database {
	d := &Database{Name: name}
	markMissing(reflect.ValueOf(d), why)
	return d
}

// UnknownCluster returns a cluster whose readings are all missing for one reason.
func UnknownCluster(why *Reason) (c Cluster) {
	markMissing(reflect.ValueOf(&c), why)
	return c
}

// markMissing goes by reflection, so that no new reading can be forgotten.
func markMissing(readings reflect.Value, why *Reason) {
	for _, field := range readings.Elem().Fields() {
		if reading, ok := reflect.TypeAssert[interface{ setMissing(*Reason) }](field.Addr()); ok {
			reading.setMissing(why)
		}
	}
}

func (r *Reading[T]) setMissing(why *Reason) { r.Missing = why }
