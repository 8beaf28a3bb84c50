//! The allocator of the static program.
//!
//! musl's own doubles the cost of a page of output, so small blocks come from dlmalloc, which needs as little memory and
//! changes no setting of the process that commands would inherit. Large blocks stay with musl, which grows them without
//! copying and gives them back to the system at once.

use std::alloc::{GlobalAlloc, Layout, System};

use dlmalloc::GlobalDlmalloc;

const LARGE_BYTES: usize = 1 << 20;

struct BySize;

#[global_allocator]
static ALLOCATOR: BySize = BySize;

fn owner(size: usize) -> &'static dyn GlobalAlloc {
    if size < LARGE_BYTES { &GlobalDlmalloc } else { &System }
}

// SAFETY: a block's size alone decides its owner, so each block goes back to the allocator that it came from.
unsafe impl GlobalAlloc for BySize {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are passed on.
        unsafe { owner(layout.size()).alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are passed on.
        unsafe { owner(layout.size()).alloc_zeroed(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promises are passed on.
        unsafe { owner(layout.size()).dealloc(block, layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller promises that the block has this layout, and that the new size makes a valid one.
        unsafe {
            if (layout.size() < LARGE_BYTES) == (size < LARGE_BYTES) {
                return owner(size).realloc(block, layout, size);
            }
            let moved = self.alloc(Layout::from_size_align_unchecked(size, layout.align()));
            if !moved.is_null() {
                block.copy_to_nonoverlapping(moved, layout.size().min(size));
                self.dealloc(block, layout);
            }
            moved
        }
    }
}
