; Loads 4 bytes at 0, 4, 8, 16, 16, 4, 6 and 262,150, and stores each time to one other byte.
; Strides: 1, 1, 2, 0, back 3, a half, and 65,536.
target triple = "x86_64-pc-linux-gnu"

@data = global [300000 x i8] zeroinitializer, align 64
@flag = global i8 0

define void @touch(ptr %place) {
  %1 = load volatile i32, ptr %place, align 4
  store volatile i8 1, ptr @flag
  ret void
}

define i32 @main() {
  call void @touch(ptr @data)
  call void @touch(ptr getelementptr (i8, ptr @data, i64 4))
  call void @touch(ptr getelementptr (i8, ptr @data, i64 8))
  call void @touch(ptr getelementptr (i8, ptr @data, i64 16))
  call void @touch(ptr getelementptr (i8, ptr @data, i64 16))
  call void @touch(ptr getelementptr (i8, ptr @data, i64 4))
  call void @touch(ptr getelementptr (i8, ptr @data, i64 6))
  call void @touch(ptr getelementptr (i8, ptr @data, i64 262150))
  ret i32 0
}
