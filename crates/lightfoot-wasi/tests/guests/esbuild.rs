//! A real program, written in Go.

use lightfoot::{Host, Overlay, Task};

use crate::host::Program;
use crate::scene::{ENGINE, real, stock, tree, whole};

fn write_project(task: &Task) {
    task.create_dir_all("/src/parts").unwrap();
    task.create_dir_all("/packages/greet").unwrap();
    task.create_dir("/node_modules").unwrap();
    task.symlink("../packages/greet", "/node_modules/greet").unwrap();
    task.write("/packages/greet/package.json", r#"{"main": "hello.js"}"#).unwrap();
    task.write("/packages/greet/hello.js", "export default name => `hello, ${name}`").unwrap();
    let mut main = "import greet from 'greet'\nconsole.log(greet('world'))\n".to_owned();
    for part in 0..200 {
        let text = format!("export const value: number = {part} * 1000 + 7");
        task.write(format!("/src/parts/part{part}.ts"), text).unwrap();
        main += &format!("import * as p{part} from './parts/part{part}'\nconsole.log(p{part})\n");
    }
    task.write("/src/main.ts", main).unwrap();
}

/// What the real project has is changed in the overlay before the guest runs.
fn edit(task: &Task) {
    task.write("/src/parts/part5.ts", "export const value = 'edited'").unwrap();
}

#[test]
#[ignore = "needs $LIGHTFOOT_ESBUILD, the esbuild.wasm of npm's @esbuild/wasi-preview1"]
fn esbuild_bundles_a_project_from_an_overlay_as_on_stock_wasmtime() {
    let path = std::env::var_os("LIGHTFOOT_ESBUILD").expect("$LIGHTFOOT_ESBUILD is not set");
    let esbuild = Program::new(&ENGINE, &std::fs::read(path).unwrap(), 1);
    let args = ["/src/main.ts", "--bundle", "--sourcemap", "--outdir=/out", "--log-level=warning"];
    let bundle = |on, is_async| esbuild.start(on, is_async, &args).unwrap().run().unwrap();

    let (lower, plain) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    write_project(&real(&lower));
    write_project(&real(&plain));
    edit(&real(&plain));
    let untouched = tree(&real(&lower), "/");
    let expected = bundle(stock(&plain), false);

    for is_async in [false, true] {
        let task = Task::new(Overlay::over(Host::open(&lower).unwrap()));
        edit(&task);
        assert_eq!(bundle(whole(&task), is_async), expected);
        tree(&task, "/").assert_equals(&tree(&real(&plain), "/"), "the bundle");
        let code = task.read_to_string("/out/main.js").unwrap();
        assert!(
            ["hello, ", "edited", "199 * 1e3"].iter().all(|part| code.contains(part)),
            "{code}"
        );
    }
    tree(&real(&lower), "/").assert_equals(&untouched, "the real project");
}
