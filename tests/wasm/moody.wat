;; A value that starts with L, T, H, R or F has it loop, trap, hoard, recurse or fail.
;; Otherwise the hook rejects "-x" and turns "+x" into "x", the filter drops "-x", and the fold
;; joins the values.
(module
  (memory (export "memory") 1)
  (data (i32.const 0) "not today")
  (func (export "strandlog_abi") (result i32) (i32.const 1))

  (func $output (param $frame i32) (param $address i32) (param $len i32)
    (i32.store offset=24 (local.get $frame) (local.get $address))
    (i32.store offset=28 (local.get $frame) (local.get $len)))

  (func $starts (param $frame i32) (param $byte i32) (result i32)
    (i32.and
      (i32.gt_s (i32.load offset=12 (local.get $frame)) (i32.const 0))
      (i32.eq (i32.load8_u (i32.load offset=8 (local.get $frame))) (local.get $byte))))

  (func $fails (param $frame i32) (result i32)
    (if (call $starts (local.get $frame) (i32.const 0x4c)) (then (loop (br 0))))
    (if (call $starts (local.get $frame) (i32.const 0x54)) (then unreachable))
    (if (call $starts (local.get $frame) (i32.const 0x48))
      (then (loop
        (i32.store (i32.shl (memory.grow (i32.const 1)) (i32.const 16)) (i32.const 1))
        (br 0))))
    (if (call $starts (local.get $frame) (i32.const 0x52))
      (then (drop (call $fails (local.get $frame)))))
    (call $output (local.get $frame) (i32.const 0) (i32.const 9))
    (call $starts (local.get $frame) (i32.const 0x46)))

  (func (export "strandlog_hook") (param $frame i32) (result i32)
    (if (call $fails (local.get $frame)) (then (return (i32.const -1))))
    (if (call $starts (local.get $frame) (i32.const 0x2d)) (then (return (i32.const 2))))
    (call $output (local.get $frame)
      (i32.add (i32.load offset=8 (local.get $frame)) (i32.const 1))
      (i32.sub (i32.load offset=12 (local.get $frame)) (i32.const 1)))
    (call $starts (local.get $frame) (i32.const 0x2b)))

  (func (export "strandlog_filter") (param $frame i32) (result i32)
    (if (call $fails (local.get $frame)) (then (return (i32.const -1))))
    (i32.eqz (call $starts (local.get $frame) (i32.const 0x2d))))

  (func (export "strandlog_fold") (param $frame i32) (result i32) (local $len i32)
    (if (call $fails (local.get $frame)) (then (return (i32.const -1))))
    (if (i32.gt_s (i32.load offset=20 (local.get $frame)) (i32.const 0))
      (then (local.set $len (i32.load offset=20 (local.get $frame)))))
    (memory.copy (i32.const 16) (i32.load offset=16 (local.get $frame)) (local.get $len))
    (memory.copy (i32.add (i32.const 16) (local.get $len))
      (i32.load offset=8 (local.get $frame)) (i32.load offset=12 (local.get $frame)))
    (call $output (local.get $frame) (i32.const 16)
      (i32.add (local.get $len) (i32.load offset=12 (local.get $frame))))
    (i32.const 1)))
