;; An append hook that needs no compiler: it refuses a value that is empty or null.
(module
  (memory (export "memory") 1)
  (data (i32.const 0) "it has no value")
  (func (export "strandlog_abi") (result i32) (i32.const 1))
  (func (export "strandlog_hook") (param $frame i32) (result i32)
    ;; The value's length, which is -1 for null.
    (if (i32.gt_s (i32.load offset=12 (local.get $frame)) (i32.const 0))
      (then (return (i32.const 0))))
    ;; The output's address and length.
    (i32.store offset=24 (local.get $frame) (i32.const 0))
    (i32.store offset=28 (local.get $frame) (i32.const 15))
    (i32.const 2)))
