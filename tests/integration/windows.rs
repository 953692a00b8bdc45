//! nodesaga.exe under Wine: its real Service Control Manager, job objects, registry and task files.
//! The node's programs and HNS are the stand-ins in tests/testbed.

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::{PermissionsExt, chown, symlink};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::{Mutex, MutexGuard};

use serde_json::{Value, json};

use crate::harness::{Background, PROJECT, Ran, World, eventually, step};

const NEEDS_WINE: &str = "run this with tests/testbed/run windows";
const SERVICES: [&str; 4] = ["containerd", "csi-proxy", "kubelet", "kubeproxy"];
const RESET: &str = "reset --yes -p healthz_stable_for=0s -p network_pause=0s";
const CLEAN_RESET: &str = "stop kubeproxy, stop kubelet, stop csi-proxy, start containerd, kill c1, remove c1, \
    delete balancer pods, delete endpoint pod, delete network azure, port range released, \
    start csi-proxy, start kubelet, start kubeproxy, probed";

/// One node in the testbed's Wine prefix, which the tests take in turn. In `world`, `c` is its C: drive.
struct Node {
    world: World,
    _turn: MutexGuard<'static, ()>,
}

impl Node {
    fn new() -> Self {
        static TURN: Mutex<()> = Mutex::new(());
        let node = Self { world: World::new(), _turn: TURN.lock().unwrap_or_else(|poisoned| poisoned.into_inner()) };
        let folder = |variable| PathBuf::from(std::env::var_os(variable).expect(NEEDS_WINE));
        let (world, built) = (&node.world, folder("NODESAGA_WINDOWS_BUILD"));
        node.power_off();
        symlink(folder("WINEPREFIX").join("drive_c"), world.path("c")).unwrap();
        for leftover in ["c/k", "c/ProgramData/nodesaga", "c/windows/system32/tasks"] {
            fs::remove_dir_all(world.path(leftover)).ok();
        }
        world.write("c/k/containers/c1", "");
        fs::create_dir(world.path("c/windows/system32/tasks")).unwrap();
        let copy = |from: &str, to: String| fs::copy(built.join(from), world.path(&to)).unwrap();
        copy("nodesaga.exe", "c/k/nodesaga.exe".to_owned());
        for program in SERVICES.iter().chain(&["ctr", "azure-vnet", "tool", "daemon", "sshd"]) {
            copy("examples/stand-in-node.exe", format!("c/k/{program}.exe"));
        }
        for library in ["computenetwork", "vmcompute"] {
            copy("examples/stand_in_hns.dll", format!("c/windows/system32/{library}.dll"));
        }

        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        world.write("c/k/port", port.to_string());
        let config = json!({
            "Cni": {"Name": "azure"},
            "Csi": {"EnableProxy": true},
            "Services": {"HNSRemediator": {"IntervalInMinutes": 1}},
            "Kubernetes": {"Kubelet": {"ConfigArgs": [format!("--healthz-port={port}")]}},
        });
        world.write("c/k/kubeclusterconfig.json", utf16(&format!("{config:#}")));
        let id = |number: u8| format!("0123ABCD-4567-89AB-CDEF-0123456789{number:02}");
        let hns = json!({
            "network": {id(1): {"Name": "ext", "ManagementIP": "10.50.0.4"}, id(2): {"Name": "azure"}},
            "endpoint": {id(3): {"Name": "pod", "HostComputeNetwork": id(2).to_lowercase()}, id(4): {"Name": "other", "HostComputeNetwork": id(1)}},
            "balancer": {id(5): {"Name": "pods", "HostComputeEndpoints": [id(3)]}, id(6): {"Name": "other", "HostComputeEndpoints": [id(4)]}},
            "port_ranges": [{}],
        });
        world.write("c/k/hns.json", hns.to_string());
        node.power_on();
        for service in SERVICES {
            // One that an earlier test has enabled is running by now, and would only be marked for deletion.
            node.wine(&format!("net stop {service}"));
            node.wine(&format!("sc delete {service}"));
            node.wine(&format!(r"sc create {service} binpath= C:\k\{service}.exe start= demand")).exits(0);
        }
        world.write("c/k/effects", "");
        node
    }

    /// For a reset that meets no network, and so does not pause for HNS.
    fn without_a_network(self) -> Self {
        self.world.edit("c/k/hns.json", r#""azure""#, r#""another""#);
        self
    }

    /// With the kubelet and what it needs up, but for containerd.
    fn running() -> Self {
        let node = Self::new();
        node.wine("sc start csi-proxy").exits(0);
        node.wine("sc start kubelet").exits(0);
        eventually("the node is up", || node.effects().contains("start kubeproxy"));
        node.world.write("c/k/effects", "");
        node
    }

    fn power_off(&self) {
        for option in ["-k", "-w"] {
            Command::new("wineserver").arg(option).status().expect(NEEDS_WINE);
        }
    }

    /// What Wine starts here keeps its output open, so it gets none of the test's.
    fn power_on(&self) {
        for (program, argument) in [("wineserver", "-p"), ("wine", "wineboot")] {
            assert!(
                self.program(program)
                    .arg(argument)
                    .stdout(Stdio::null())
                    .stderr(Stdio::null())
                    .status()
                    .unwrap()
                    .success()
            );
        }
    }

    /// In `C:\k`, and with Windows' own folders and boot id.
    fn program(&self, program: &str) -> Command {
        let mut command = self.world.program(program);
        for variable in ["NODESAGA_STATE_DIR", "NODESAGA_CONFIG_DIR", "NODESAGA_BOOT_ID_FILE", "TMPDIR"] {
            command.env_remove(variable);
        }
        command.current_dir(self.world.path("c/k")).env("WINEPATH", r"C:\k");
        command
    }

    fn wine(&self, line: &str) -> Ran {
        self.program("wine").args(line.split(' ')).output().unwrap().into()
    }

    fn run(&self, arguments: &str) -> Ran {
        self.wine(&format!("nodesaga.exe {arguments}"))
    }

    /// Starts a runner, and returns once it is stalled in the effect `last`.
    fn run_until(&self, arguments: &str, last: &str) -> Background {
        self.world.write("c/k/stall", "");
        let before = self.effects().matches(last).count();
        let runner = Background::spawn(self.program("wine").arg("nodesaga.exe").args(arguments.split(' ')));
        eventually(last, || self.effects().matches(last).count() > before);
        runner
    }

    fn unstall(&self) {
        fs::remove_file(self.world.path("c/k/stall")).unwrap();
    }

    fn status(&self) -> Value {
        self.run("status last -o json").exits(0).json()
    }

    fn effects(&self) -> String {
        self.world.read("c/k/effects").lines().collect::<Vec<_>>().join(", ")
    }

    fn has_process(&self, name: &str) -> bool {
        self.wine("tasklist").exits(0).stdout.contains(name)
    }

    fn has_task(&self, name: &str) -> bool {
        self.world.path("c/windows/system32/tasks").join(name).exists()
    }

    fn workflow(&self, steps: &str) {
        self.world.write("c/k/w.yaml", format!("name: w\nsteps:\n{steps}"));
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.power_off();
    }
}

fn utf16(text: &str) -> Vec<u8> {
    format!("\u{feff}{}", text.replace('\n', "\r\n")).encode_utf16().flat_map(u16::to_le_bytes).collect()
}

#[test]
#[ignore = "needs Wine: tests/testbed/run windows"]
fn a_reset_does_everything_in_order_and_the_four_health_cases_end_as_they_should() {
    let node = Node::running();
    let stale = [
        "c/k/hns.pid",
        "c/k/azure-vnet.json.lock",
        "c/k/azurecns/azure-endpoints.json",
        "c/windows/system32/azure-vnet-ipam.json",
    ];
    stale.iter().for_each(|file| node.world.write(file, "stale"));
    let _plugin = Background::spawn(node.program("wine").arg("azure-vnet.exe"));
    eventually("the plugin runs", || node.has_process("azure-vnet.exe"));
    node.run("doctor").exits(0).says(r#"["ext","azure"]"#);
    node.world.edit("c/k/hns.json", r#""port_ranges":[]"#, r#""port_ranges":[{}]"#);
    node.world.write("c/k/effects", "");
    node.run("reset --dry-run").exits(0).says("remove_network: hns.remove_network name=azure");
    assert!(node.effects().is_empty() && !node.world.path("c/ProgramData/nodesaga").exists());

    node.run(RESET).exits(0);
    assert_eq!(node.effects(), CLEAN_RESET);
    assert!(stale.iter().all(|file| !node.world.path(file).exists()));
    assert!(node.has_task("hns-remediator-task") && !node.has_process("azure-vnet.exe"));
    assert_eq!(step(&node.status(), "kubeproxy_runs")["state"], "succeeded");

    node.world.write("c/k/crash-once", "");
    node.world.write("c/k/bad-probes", "3");
    node.run(RESET).exits(0);
    node.run("logs last kubelet_healthy").says("status 500");

    node.world.write("c/k/bad-probes", "9999");
    node.run(&format!("{RESET} -p healthz_timeout=2s --result-file result")).exits(32);
    assert!(
        node.world
            .read("c/k/result")
            .contains("|WINDOWS_CSE_ERROR_START_NODE_RESET_SCRIPT_TASK|, Error: |step kubelet_healthy: timed out")
    );
    assert!(
        step(&node.status(), "unregister_remediator")["output"]["existed"] == true
            && node.has_task("hns-remediator-task")
    );

    node.world.edit(
        "c/k/hns.json",
        r#"{"network":{"#,
        r#"{"refuses":"network","network":{"0123ABCD-4567-89AB-CDEF-012345678909":{"Name":"azure"},"#,
    );
    node.world.write("c/k/effects", "");
    node.run(RESET)
        .exits(32)
        .says("[remove_network]")
        .says(": HcnDeleteNetwork failed with 0x80004005")
        .says("The stand-in refuses.");
    assert!(
        node.effects().contains("start kubelet")
            && !node.effects().contains("probed")
            && node.has_task("hns-remediator-task")
    );
}

#[test]
#[ignore = "needs Wine: tests/testbed/run windows"]
fn a_reset_is_resumed_after_a_kill_and_again_after_a_restart_of_wine() {
    let node = Node::running();
    node.run_until(RESET, "kill c1").kill();
    eventually("its job has ended with it", || !node.has_process("ctr.exe"));
    let killed = node.status();
    assert_eq!(killed["state"], "interrupted");

    let runner = node.run_until("resume", "kill c1");
    node.run(RESET).exits(242);
    node.power_off();
    runner.wait();
    node.unstall();
    node.power_on();
    node.run("boot").exits(0);
    assert_eq!(node.effects(), CLEAN_RESET.replace("kill c1", "kill c1, kill c1, start containerd, kill c1"));
    assert_eq!(
        (&node.status()["id"], &step(&node.status(), "unregister_remediator")["attempts"]),
        (&killed["id"], &json!(1))
    );
    assert_eq!(node.run("trace last").stdout.matches("the host has rebooted").count(), 1);
}

#[test]
#[ignore = "needs Wine: tests/testbed/run windows"]
fn the_script_passes_the_exit_code_on_and_its_log_is_continued() {
    let node = Node::new().without_a_network();
    let world = &node.world;
    world.write(
        "script/windowsnodereset.ps1",
        fs::read(format!("{PROJECT}/deploy/windows/windowsnodereset.ps1")).unwrap(),
    );
    let script = || {
        Ran::from(
            node.program("pwsh")
                .arg("-File")
                .arg(world.path("script/windowsnodereset.ps1"))
                .output()
                .expect(NEEDS_WINE),
        )
    };
    script().exits(32);

    // This PowerShell is a Linux program, so it reaches the .exe through Wine.
    world.write("script/nodesaga.exe", "#!/bin/sh\nexec wine 'C:\\k\\nodesaga.exe' \"$@\"\n");
    fs::set_permissions(world.path("script/nodesaga.exe"), fs::Permissions::from_mode(0o755)).unwrap();
    world.write("script/windowsnodereset.log", utf16("an earlier line\n"));
    script().exits(0);
    world.write("c/k/bad-probes", "9999");
    world.write("c/ProgramData/nodesaga/params/windows-node-reset.yaml", "healthz_timeout: 1s");
    script().exits(32).says("step kubelet_healthy");
    let log = encoding_rs::UTF_8.decode(&fs::read(world.path("script/windowsnodereset.log")).unwrap()).0.into_owned();
    assert!(
        log.starts_with("an earlier line\r\n")
            && log.contains("Z: stop_kubelet: succeeded\r\n")
            && log.contains("error: step kubelet_healthy"),
        "{log}"
    );
    assert!(!world.path("c/AzureData").exists());
}

#[test]
#[ignore = "needs Wine: tests/testbed/run windows"]
fn install_registers_its_tasks_and_uninstall_puts_back_what_they_have_replaced() {
    let node = Node::new().without_a_network();
    let theirs = r#"<Task version="1.2" xmlns="http://schemas.microsoft.com/windows/2004/02/mit/task">
<RegistrationInfo><Description>The vendor's</Description></RegistrationInfo><Triggers><BootTrigger/></Triggers>
<Actions><Exec><Command>powershell.exe</Command><Arguments>-File c:\k\theirs.ps1</Arguments></Exec></Actions></Task>"#;
    node.world.write("c/k/theirs.xml", utf16(theirs));
    node.wine("schtasks /Create /TN k8s-restart-job /XML theirs.xml /F").exits(0);
    // Wine does not cut a task's file short when it writes it anew.
    let task = || {
        let file = node.world.read("c/windows/system32/tasks/k8s-restart-job").replace('\0', "");
        file.split_once("</Task>").unwrap().0.to_owned()
    };
    // Wine keeps its description and its settings, but neither its trigger nor its command.
    let before = task();
    assert!(before.contains("The vendor's"), "{before}");
    node.run("install").exits(0);
    node.run("install --on-boot windows-node-reset --task-name k8s-restart-job -p healthz_stable_for=0s").exits(0);
    assert_eq!(
        ["k8s-restart-job", "nodesaga-resume", "nodesaga-boot"].map(|task| node.has_task(task)),
        [true, true, false]
    );
    assert!(node.effects().is_empty() && task().contains("Registered by nodesaga"));
    // Wine runs no task, so this is the task's command.
    node.run("boot").exits(0).says("windows-node-reset succeeded");
    node.run("uninstall").exits(0);
    assert_eq!(
        (task(), ["nodesaga-resume", "hns-remediator-task"].map(|task| node.has_task(task))),
        (before, [false, true])
    );
}

#[test]
#[ignore = "needs Wine: tests/testbed/run windows"]
fn services_that_hang_are_killed_and_a_hold_outlasts_a_restart() {
    let node = Node::running();
    node.world.write("c/k/kubelet-hangs", "");
    node.workflow("- {id: a, action: service.stop, with: {name: kubelet, kill_after: 1s}, timeout: 4s}");
    // Wine does not notice that a service's process has gone, so the step may time out after the kill.
    node.run("run w.yaml");
    node.run("logs w").says("is being killed");
    assert!(!node.has_process("kubelet.exe") && !node.has_process("daemon.exe"));

    node.workflow(
        "- {id: a, action: service.enable, with: {name: containerd}}
- {id: b, action: service.stop, with: {name: containerd, hold: true}}
- {id: c, action: approve}",
    );
    node.run("install").exits(0);
    node.run("run w.yaml").exits(241);
    for is_held in [true, false] {
        node.power_off();
        node.power_on();
        assert_eq!(node.has_process("containerd.exe"), !is_held);
        if is_held {
            node.run("approve w").exits(0);
        }
    }
}

#[test]
#[ignore = "needs Wine: tests/testbed/run windows"]
fn a_command_s_processes_end_with_it_unless_it_may_not_be_killed() {
    let node = Node::new();
    node.workflow(r#"- {id: a, action: exec, with: {command: [tool, 'a "b" \', é, 3010], ok_exit_codes: [3010]}}"#);
    node.run("run w.yaml").exits(0);
    assert_eq!(step(&node.status(), "a")["output"]["json"], json!([r#"a "b" \"#, "é"]));
    assert!(!node.has_process("daemon.exe"));

    node.world.write("c/k/stall", "");
    // In a session of sshd, and with no pipe, since Wine passes its own stderr on to every process, whatever Windows is told.
    let mut detach = node.program("wine");
    detach.args(["sshd.exe", "nodesaga.exe", "run", "w.yaml", "--detach"]).stdout(Stdio::null()).stderr(Stdio::null());
    assert!(detach.status().unwrap().success());
    // The session's own daemon shows that its job has ended.
    let daemons = || node.wine("tasklist").stdout.matches("daemon.exe").count();
    eventually("only the tool runs, with its daemon", || node.has_process("tool.exe") && daemons() == 1);
    assert_eq!(node.status()["state"], "running");
    node.run("cancel w").exits(0).says("has taken the request");
    node.run("wait w").exits(243);
    assert!(!node.has_process("tool.exe") && !node.has_process("daemon.exe"));

    node.world.write("c/k/effects", "");
    node.workflow("- {id: a, action: exec, with: {command: [tool, 0], killable: false}}");
    // Its output is not read, since the command that outlives it may hold the pipes.
    drop(node.run_until("run w.yaml", "tool began"));
    eventually("the runner is gone", || node.status()["state"] == "interrupted");
    let resumed = Background::spawn(node.program("wine").args(["nodesaga.exe", "resume"]));
    eventually("it is being resumed", || node.status()["state"] == "running");
    node.unstall();
    resumed.wait().exits(0);
    assert_eq!(node.effects(), "tool began, tool ended, tool began, tool ended");
    assert!(!node.has_process("daemon.exe"));
}

#[test]
#[ignore = "needs Wine: tests/testbed/run windows"]
fn a_network_is_created_as_hns_expects_and_its_library_comes_only_from_system32() {
    let node = Node::new();
    let create =
        "action: hns.create_network, with: {name: l2bridge, type: L2Bridge, prefix: 10.60.1.0/24, gateway: 10.50.0.1}";
    node.workflow(&format!("- {{id: a, {create}}}\n- {{id: b, {create}}}\n- {{id: c, action: hns.wait_for_network, with: {{name: l2bridge}}}}"));
    node.run("run w.yaml").exits(0);
    let state: Value = serde_json::from_str(&node.world.read("c/k/hns.json")).unwrap();
    let created = state["network"].as_object().unwrap().values().next_back().unwrap();
    let subnet = json!({"IpAddressPrefix": "10.60.1.0/24", "Routes": [{"NextHop": "10.50.0.1", "DestinationPrefix": "0.0.0.0/0"}]});
    assert_eq!(
        (&created["Type"], &created["Ipams"]),
        (&json!("L2Bridge"), &json!([{"Type": "Static", "Subnets": [subnet]}]))
    );
    assert_eq!(node.effects(), "create network");

    // Wine shows this machine's own addresses, and says of most that they come from DHCP.
    node.workflow("- {id: a, action: network.wait_for_dhcp_ipv6, timeout: 1s}");
    let ran = node.run("run w.yaml -o json");
    let own = fs::read_to_string("/proc/net/if_inet6").unwrap_or_default();
    let is_own = |address: &Value| {
        own.contains(&format!("{:032x}", address.as_str().unwrap().parse::<std::net::Ipv6Addr>().unwrap().to_bits()))
    };
    match step(&ran.json(), "a")["output"]["addresses"].as_array() {
        Some(addresses) => assert!(addresses.iter().all(is_own), "{addresses:?}"),
        None => drop(ran.exits(1).says("waiting on an IPv6 address from DHCP")),
    }

    fs::rename(node.world.path("c/windows/system32/computenetwork.dll"), node.world.path("c/k/computenetwork.dll"))
        .unwrap();
    node.run("doctor").exits(1).says("is the Containers feature installed?");
}

#[test]
#[ignore = "needs Wine: tests/testbed/run windows"]
fn a_folder_that_someone_else_controls_is_refused_and_the_node_still_comes_up() {
    let node = Node::new();
    let folder = node.world.path("c/ProgramData/nodesaga");
    node.workflow("- {id: a, action: set}");
    node.run("run w.yaml").exits(0);
    // Wine maps a folder's access list to its mode and back.
    assert_eq!(folder.metadata().unwrap().permissions().mode() & 0o007, 0);
    fs::set_permissions(&folder, fs::Permissions::from_mode(0o777)).unwrap();
    node.run("run w.yaml").exits(2).says("S-1-1-0 can write to it");
    node.world.write("c/ProgramData/nodesaga/params/windows-node-reset.yaml", r"config: C:\planted.json");
    node.run_until("boot", "kill c1").kill();
    node.unstall();
    eventually("its job has ended with it", || !node.has_process("ctr.exe"));
    // The first takes the place of that boot, and the second has nothing to do.
    for _ in 0..2 {
        node.run("resume").exits(2).says("S-1-1-0 can write to it").says("icacls");
        assert!(node.effects().ends_with("released, start csi-proxy, start kubelet, start kubeproxy, probed"));
        assert_eq!(node.effects().matches("start kubelet").count(), 1);
    }
    if chown(&folder, Some(12345), None).is_ok() {
        node.run("boot").exits(2).says("it belongs to");
        node.run("run w.yaml --config-dir elsewhere").exits(244).says("it belongs to");
    }
}

#[test]
#[ignore = "needs Wine: tests/testbed/run windows"]
fn a_private_file_a_long_host_name_and_two_resets_at_once() {
    let node = Node::running();
    node.workflow(
        "- {id: a, action: file.write, with: {path: key, content: k, mode: '0600'}}
- {id: b, action: file.write, with: {path: key, content: l}}
- {id: c, action: file.copy, with: {from: key, path: copy}}
- {id: d, action: file.write, with: {path: open, content: o}}",
    );
    node.run("run w.yaml").exits(0);
    let others_can_read =
        |file: &str| node.world.path("c/k").join(file).metadata().unwrap().permissions().mode() & 0o004 != 0;
    assert_eq!(["key", "copy", "open"].map(others_can_read), [false, false, true]);

    // A kubelet gives this name as its machine id. Wine takes the machine's own again at its next start.
    let name = "windows-worker-number-7";
    node.wine(&format!(r"reg add HKLM\System\CurrentControlSet\Services\Tcpip\Parameters /v Hostname /d {name} /f"))
        .exits(0);
    node.run(&format!("run node-inspect -p node={{machine_id:\t{name}}}")).exits(0);

    fs::remove_dir_all(node.world.path("c/ProgramData/nodesaga")).unwrap();
    node.world.write("c/k/stall", "");
    let start = || Background::spawn(node.program("wine").arg("nodesaga.exe").args(RESET.split(' ')));
    let mut both = [start(), start()];
    eventually("one has given way", || both.iter_mut().any(Background::has_exited));
    node.unstall();
    let mut codes = both.map(|reset| reset.wait().code);
    codes.sort();
    assert_eq!((codes, node.effects().as_str()), ([Some(0), Some(242)], CLEAN_RESET));
}

#[test]
#[ignore = "needs Wine: tests/testbed/run windows"]
fn the_self_test_passes_what_wine_has_fails_the_rest_and_leaves_nothing() {
    let node = Node::new();
    let report = node.run("doctor --self-test -o json").exits(1).json();
    let failed = report.as_array().unwrap().iter().filter(|check| check["result"] != "ok");
    let failed: Vec<&Value> = failed.map(|check| &check["check"]).collect();
    // Wine has no PowerShell, ignores dependencies, does not notice a service's death and runs no task.
    let lacking = [
        "the shell runs",
        "a script stops at an error",
        "a service starts what it needs",
        "a stop takes its dependent along",
        "a service that is killed stays down",
        "it runs with every privilege",
    ];
    assert_eq!(failed, lacking, "{report:#}");
    let left = node.wine(r"reg query HKLM\System\CurrentControlSet\Services").stdout;
    assert!(!left.contains("nodesaga") && node.world.files("c/windows/system32/tasks").is_empty(), "{left}");
    assert!(!node.effects().contains("kubelet") && !node.world.path("c/ProgramData/nodesaga").exists());
}

#[test]
#[ignore = "needs PowerShell: tests/testbed/run windows"]
fn exit_codes_come_through_powershell_as_sshd_s_shell() {
    let world = World::with("steps: [{id: a, action: workflow.call, with: {workflow: there, node: n1}}]");
    world.stand_in_ssh("--state-dir node/state --config-dir node/config");
    world.edit("bin/ssh", r#"sh -c "$*""#, r#"pwsh -NoProfile -Command "$*""#);
    world.run("run w.yaml").exits(1).says("n1 refuses").says("unknown workflow `there`");
    world.write("node/config/workflows/there.yaml", "{name: there, lock: l, steps: [{id: a, action: set}]}");
    world.workflow("hold", "lock: l\nsteps: [{id: a, action: approve}]");
    world.run("--state-dir node/state run hold.yaml").exits(241);
    let call = world.spawn("run w.yaml");
    eventually("it waits for the lock", || world.run("status w").stdout.contains("n1 refuses"));
    world.run("--state-dir node/state approve hold").exits(0);
    call.wait().exits(0);
}

#[test]
#[ignore = "needs Wine: tests/testbed/run windows"]
fn kube_proxy_is_restarted_once_for_each_process_of_hns_and_again_after_a_failure() {
    const TASK: &str = "--quiet check hns-restarted --else hns-remediator";
    let node = Node::running();
    let (world, k) = (&node.world, node.world.path("c/k"));
    fs::copy(k.join("tool.exe"), k.join("hns.exe")).unwrap();
    fs::copy(k.join("tool.exe"), k.join("kube-proxy.exe")).unwrap();
    world.write("c/ProgramData/nodesaga/params/hns-remediator.yaml", "stable_for: 0s");
    fs::set_permissions(world.path("c/ProgramData/nodesaga"), fs::Permissions::from_mode(0o700)).unwrap();
    let restart = |service: &str, program: &str| {
        node.wine(&format!("net stop {service}"));
        node.wine(&format!("sc delete {service}"));
        // The old one is only marked for deletion until its process has gone.
        let create = format!(r"sc create {service} binpath= C:\k\{program}.exe start= demand");
        eventually("the service is made anew", || node.wine(&create).code == Some(0));
        node.wine(&format!("net start {service}")).exits(0);
        world.write("c/k/effects", "");
    };
    restart("kubeproxy", "kube-proxy");
    restart("hns", "hns");
    node.run(TASK).exits(0);
    assert_eq!(node.effects(), "");

    restart("hns", "hns");
    fs::rename(k.join("kube-proxy.exe"), k.join("away.exe")).unwrap();
    node.run(TASK).exits(1);
    node.run("check hns-restarted").exits(1);
    fs::rename(k.join("away.exe"), k.join("kube-proxy.exe")).unwrap();
    for _ in 0..2 {
        node.run(TASK).exits(0);
        assert_eq!(node.effects(), "stop kube-proxy, start kube-proxy");
    }
    node.run("check hns-restarted").exits(0);
    ["net stop hns", "sc delete hns"].iter().for_each(|line| drop(node.wine(line)));
}
