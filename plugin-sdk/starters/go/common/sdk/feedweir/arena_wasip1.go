package feedweir

import "unsafe"

// While the host copies arguments in, the plugin may call no import. Go's allocator may start a
// collection, and that reads the clock, which is one. So the arguments go into memory that is
// taken from beneath the allocator, and the collector is free to run during the call itself.

//go:linkname sbrk runtime.sbrk
func sbrk(size uintptr) unsafe.Pointer

const pageSize = 64 << 10

// A chunk is followed by its bytes. Chunks are never given back, but every call uses them again.
type chunk struct {
	next       uint32
	size, used uintptr
}

var chunks uint32

// allocate gives memory that is neither zeroed nor seen by the collector.
func allocate(size uintptr) unsafe.Pointer {
	const header = unsafe.Sizeof(chunk{})
	size = (size + 3) &^ 3 // Nothing in plugin.wit is aligned to more than 4.
	var total uintptr
	for link := &chunks; ; {
		if *link == 0 {
			// Growing by half bounds both the number of chunks and the waste.
			length := (max(header+size, total/2) + pageSize) &^ (pageSize - 1)
			*link = uint32(uintptr(sbrk(length)))
			*(*chunk)(pointer(*link)) = chunk{size: length - header}
		}
		c := (*chunk)(pointer(*link))
		if c.used+size < c.size {
			c.used += size
			return unsafe.Add(unsafe.Pointer(c), header+c.used-size)
		}
		link, total = &c.next, total+c.size
	}
}

// rewind frees the whole arena. What it holds stays readable until the next allocation.
func rewind() {
	for at := chunks; at != 0; {
		c := (*chunk)(pointer(at))
		c.used, at = 0, c.next
	}
}

// Go's pointers have 64 bits even in wasm, and the canonical ABI's have 32.
func pointer(address uint32) unsafe.Pointer { return unsafe.Add(nil, address) }

//go:wasmexport cabi_realloc
func realloc(old unsafe.Pointer, oldSize, _, size uint32) unsafe.Pointer {
	fresh := allocate(uintptr(size))
	copy(unsafe.Slice((*byte)(fresh), size), unsafe.Slice((*byte)(old), oldSize))
	return fresh
}

// The WASI adapter takes its stack and its state for good, while Go's runtime is still starting.
//
//go:wasmexport cabi_realloc_adapter
func reallocForAdapter(_, _, _, size uint32) unsafe.Pointer {
	return sbrk(uintptr(size))
}
