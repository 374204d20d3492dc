; What every instrumented file holds. tallies/src/abi.rs describes the structures, and the plugin fills in the capitals.

; The linker keeps one copy of this group for each executable and shared library.
$__cere_count_object_2 = comdat any
@__start_UNITS_SECTION = external hidden global i8
@__stop_UNITS_SECTION = external hidden global i8
@__start_SLOTS_SECTION = external hidden global i8
@__stop_SLOTS_SECTION = external hidden global i8
@__cere_count_object_2 = weak_odr hidden global { ptr, ptr, ptr, ptr, i64 } { ptr @__start_UNITS_SECTION, ptr @__stop_UNITS_SECTION, ptr @__start_SLOTS_SECTION, ptr @__stop_SLOTS_SECTION, i64 0 }, comdat, align 8
; Not initial-exec, though that is faster in a shared library: `dlopen` would then refuse one with much thread-local data.
@__cere_count_attachment_2 = weak_odr hidden thread_local global [2 x i64] zeroinitializer, comdat($__cere_count_object_2), align 8

declare hidden void @__cere_count_load_2(ptr)
declare hidden void @__cere_count_unload_2(ptr)
declare hidden void @__cere_count_attach_2(ptr, ptr)

define weak_odr hidden void @__cere_count_constructor_2() nounwind uwtable comdat($__cere_count_object_2) {
  call void @__cere_count_load_2(ptr @__cere_count_object_2)
  ret void
}

define weak_odr hidden void @__cere_count_destructor_2() nounwind uwtable comdat($__cere_count_object_2) {
  call void @__cere_count_unload_2(ptr @__cere_count_object_2)
  ret void
}

@llvm.global_ctors = appending global [1 x { i32, ptr, ptr }] [{ i32, ptr, ptr } { i32 0, ptr @__cere_count_constructor_2, ptr @__cere_count_object_2 }]
@llvm.global_dtors = appending global [1 x { i32, ptr, ptr }] [{ i32, ptr, ptr } { i32 0, ptr @__cere_count_destructor_2, ptr @__cere_count_object_2 }]

; This file's own.
@cere.count.slots = internal global [SLOT_COUNT x i64] zeroinitializer, section "SLOTS_SECTION", align 8
; The plugin puts the real list in the place of this one.
@cere.count.variables = internal constant i8 0
@cere.count.unit = internal global { ptr, i64, ptr, ptr, i64, i64, ptr } { ptr @cere.count.table, i64 TABLE_BYTES, ptr @cere.count.slots, ptr @cere.count.variables, i64 VARIABLE_COUNT, i64 HAS_HISTORY, ptr CATEGORIZE }, section "UNITS_SECTION", align 8
@llvm.used = appending global [2 x ptr] [ptr @cere.count.unit, ptr @cere.count.slots], section "llvm.metadata"

; The rare ways into the runtime keep the general registers, so that the usual way need not save them.
define internal preserve_mostcc void @cere.count.attach() cold noinline nounwind uwtable {
  %attachment = call ptr @llvm.threadlocal.address.p0(ptr @__cere_count_attachment_2)
  call void @__cere_count_attach_2(ptr @__cere_count_object_2, ptr %attachment)
  ret void
}

define internal preserve_mostcc void @cere.count.rarely(i64 %hook, i64 %first, i64 %second, i64 %third) cold noinline nounwind uwtable {
  %attachment = call ptr @llvm.threadlocal.address.p0(ptr @__cere_count_attachment_2)
  %field = getelementptr i64, ptr %attachment, i64 1
  %thread = load ptr, ptr %field
  %entry = getelementptr ptr, ptr %thread, i64 %hook
  %function = load ptr, ptr %entry
  call void %function(ptr %thread, i64 %first, i64 %second, i64 %third)
  ret void
}

; The weights of a branch whose first way is the usual one.
!0 = !{!"branch_weights", i32 1000000, i32 1}
