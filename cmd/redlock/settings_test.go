//go:build unix

package main_test

// Input as people type it, mistakes, and secrets.

import (
	"bytes"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redlock/redlock"
)

func TestNodeListsWorkHoweverTheyAreSplit(t *testing.T) {
	r := embeddedRig(t)
	for _, separator := range []string{" ", ", ", "\r\n", "\t,\n"} {
		list := separator + strings.Join(r.Addrs(), separator) + separator
		r.with("REDLOCK_NODES="+list).run(0, "doctor").prints("3 of 3 nodes")
	}
	for _, quote := range []string{`"`, "'"} {
		for _, separator := range []string{",", quote + ", " + quote} {
			r.with("REDLOCK_NODES="+quote+strings.Join(r.Addrs(), separator)+quote).run(0, "doctor").prints("3 of 3 nodes")
		}
	}
	r.run(0, "doctor", "--nodes", r.Node(0).Addr(), "--nodes", "redis://"+r.Node(1).Addr()).prints("2 of 2 nodes")
}

func TestParametersStayWithTheirHosts(t *testing.T) {
	r := embeddedRig(t)
	hosts := strings.NewReplacer("<a>", r.Node(0).Addr(), "<b>", r.Node(1).Addr(), "<c>", r.Node(2).Addr())
	for list, want := range map[string]string{
		"<a>,ssl=False,abortConnect=False":                      "1 of 1 node ",
		"<a>,password=,ssl=False, <b>, ssl=False,<c>":           "3 of 3 nodes",
		`"<a>,ssl=False","<b>",'<c>,ssl=False'`:                 "3 of 3 nodes",
		`"<a>,ssl=False,<b>,ssl=False"`:                         "2 of 2 nodes",
		"<a> <b>,ssl=False\nredis://<c>?pool_size=3&protocol=2": "3 of 3 nodes",
		"redis://<a>,<b>,ssl=False":                             "2 of 2 nodes",
	} {
		r.with("REDLOCK_NODES="+hosts.Replace(list)).run(0, "doctor").prints(want)
	}
	r.run(0, "doctor", "--nodes", r.Node(0).Addr(), "--nodes", r.Node(1).Addr()+",ssl=False").prints("2 of 2 nodes")
	// The Sentinels are not nodes: the first one names the group.
	r.run(69, "doctor", "--nodes", hosts.Replace("<a>,<b>,serviceName=m")).prints("master_name=m", "0 of 1 node ")
}

func TestSentinelsOfOneURLAreOneNode(t *testing.T) {
	r := embeddedRig(t)
	hosts := strings.NewReplacer("<a>", r.Node(0).Addr(), "<b>", r.Node(1).Addr(), "<c>", r.Node(2).Addr())
	for _, list := range []string{"redis-sentinel://<a>,<b>?sentinelMasterId=m,<c>", `<c>,"redis-sentinel://:s3cret,s3cret@<a>,<b>/0#m"`} {
		r.run(69, "doctor", "--nodes", hosts.Replace(list)).prints("master_name=m", "1 of 2 nodes").omits("s3cret")
	}
}

func TestAzuresFormLogsIn(t *testing.T) {
	r := usedRig(t, 2)
	r.do(0, "CONFIG", "SET", "requirepass", "s3cret+/@=")
	r.run(0, "doctor", "--nodes="+r.Node(0).Addr()+",password=s3cret+/@=,"+r.Node(1).Addr()).prints("2 of 2 nodes").omits("s3cret")
}

func TestDurationsAreSecondsUnlessTheyHaveUnits(t *testing.T) {
	r := embeddedRig(t)
	for want, text := range map[string]string{"1m30s": "90", "20.5s": "20.5", "1m10s": " 1M10S\r\n", "1.5s": "1500ms"} {
		r.with("REDLOCK_TTL="+text).run(64, "run", "--restart-guard=1h", "--grace=3600", "x", "--", "true").
			says("--grace is 1h0m0s", "a lease of "+want)
	}
}

func TestPrefixSeparatesLocks(t *testing.T) {
	r := embeddedRig(t)
	r.hold("app:x")
	r.with("REDLOCK_PREFIX=app:").run(75, "run", "-n", "x", "--", "true")
	r.with("REDLOCK_PREFIX=app:").run(0, "run", "-n", "--prefix=", "x", "--", "true")
}

func TestPartitionsMustMatchThoseInUse(t *testing.T) {
	r := embeddedRig(t)
	_, err := r.connect(redlock.Config{Nodes: r.Addrs(), Partitions: 4}).Mutex("x").Lock(r.context())
	must(t, err)
	r.with("REDLOCK_PARTITIONS= 4\n").run(75, "run", "-n", "x", "--", "true")
	r.run(0, "run", "--partitions=4", "-n", "y", "--", "true")
	r.run(64, "run", "--partitions=2", "-n", "y", "--", "true").says("artitions")
	r.with("REDLOCK_PARTITIONS=four").run(64, "doctor").says("REDLOCK_PARTITIONS", "whole number")
}

func TestMistakesAreUsageErrorsThatNameTheCause(t *testing.T) {
	r := embeddedRig(t)
	for line, want := range map[string]string{
		"stats x":                              "Did you mean",
		"status":                               "name is missing",
		"status a b":                           "too many arguments",
		"status _redlock:x":                    "reserved",
		"run -- true":                          "name is missing",
		"run x --":                             "command is missing",
		"run x echo -n hi":                     "put -- before the command",
		"run x ls -l":                          "put -- before the command",
		"run -s --permits 2 x -- true":         "choose one",
		"run -x --permits 2 x -- true":         "choose one",
		"run -o x -- true":                     "none to close",
		"run --no-fork x -- true":              "keep running to renew",
		"run x -c true":                        "sh -c",
		"run -n 9":                             "file descriptor",
		"run --weight 2 x -- true":             "needs --permits",
		"run --permits 2 --weight 3 x -- true": "from 1 to --permits",
		"run --permits 2 --weight 0 x -- true": "from 1 to --permits",
		"run --permits 0 x -- true":            "permits",
		"run -E 256 x -- true":                 "0 to 255",
		"run -w 1,5 x -- true":                 "number of seconds",
		"run -w -1 x -- true":                  "not below zero",
		"run --ttl 0 x -- true":                "above zero",
		"run --ttl 1ms x -- true":              "--ttl is 1ms",
		"doctor --nodes=":                      "no nodes",
		"doctor --nodes=127.0.0.1:99999":       "node 1: the port",
		"doctor --nodes=redis://:p@127.0.0.1:1,word@127.0.0.1:1":                                      "the password has a comma",
		"doctor --nodes=redis://127.0.0.1:1,ssl=True":                                                 "write parameters as",
		"doctor --nodes=127.0.0.1:1,sssl=True":                                                        `"sssl"`,
		"doctor --user=u --nodes=127.0.0.1:1?master_name=a&password=a&db=0,127.0.0.1:1?master_name=b": "different logins",
		"doctor --partitions 0":                                                                       "above zero",
		"doctor --partitions 1025":                                                                    "from 1 to 1024",
		"doctor --timeout 1":                                                                          "needs --wait",
		"doctor --tls-key k":                                                                          "needs --tls-cert",
		"doctor --tls-ca /dev/null":                                                                   "no PEM certificate",
		"doctor --password-file /dev/null":                                                            "one line",
		"dev --count 16":                                                                              "1 to 15",
		"completion csh":                                                                              "csh",
	} {
		equal(t, "stdout of "+line, r.run(64, strings.Fields(line)...).says(want).stdout.String(), "")
	}
	r.with("REDLOCK_TLS=maybe").run(64, "doctor").says("REDLOCK_TLS", "true or false")
}

func TestVersionAndCompletionNeedNoNodes(t *testing.T) {
	r := bareRig(t)
	r.run(0, "--version").prints("redlock version ")
	r.run(0, "completion", "bash").prints("__complete")
	r.run(0, "__complete", "run", "--min").prints("--min-hold")
}

func TestPasswordComesFromAFileTheEnvironmentOrTheURL(t *testing.T) {
	const password = " s3cret, %@/ "
	r := realRig(t, 1).with("REDLOCK_NO_RESTART_GUARD=1")
	r.do(0, "ACL", "SETUSER", "app", "on", ">"+password, "~*", "&*", "+@all")
	r.do(0, "CONFIG", "SET", "requirepass", "other-s3cret")
	for _, content := range []string{password, password + "\n", "\uFEFF" + password + "\r\n\r\n"} {
		r.write("password", content, 0o600)
		r.run(0, "doctor", "--user=app", "--password-file=password").omits("s3cret")
	}
	r.with("REDLOCK_PASSWORD=other-s3cret\n").run(0, "doctor")
	r.with("REDLOCK_PASSWORD="+password).run(0, "doctor", "--nodes=redis://app:@"+r.Node(0).Addr())
	r.run(0, "doctor", "--json", "--nodes=redis://:other-s3cret@"+r.Node(0).Addr()).omits("s3cret")
	r.with("REDLOCK_PASSWORD=wrong-s3cret").run(69, "doctor", "--verbose").prints("denied", "check the user").omits("s3cret")
}

// outliveRotation has a command go on after the rotation for longer than its lease
// would last if new connections were refused.
func outliveRotation(r *rig, rotate func(), flags ...string) {
	p := r.start(slices.Concat([]string{"run", "--restart-guard=3"}, flags, []string{"x", "--", "sh", "-c", "echo ready; cat; sleep 5"})...)
	p.prints("ready")
	rotate()
	p.stdin.Close()
	p.exits(0)
}

func TestJobOutlivesTheRotationOfItsPassword(t *testing.T) {
	r := usedRig(t, 1)
	r.do(0, "ACL", "SETUSER", "app", "on", ">old", ">new", "~*", "&*", "+@all")
	r.write("password", "old", 0o600)
	outliveRotation(r, func() {
		r.write("password", "new", 0o600)
		r.do(0, "ACL", "SETUSER", "app", "<old")
	}, "--user=app", "--password-file=password")
}

func TestJobKeepsItsPasswordWhileTheFileIsEmpty(t *testing.T) {
	r := usedRig(t, 1)
	r.do(0, "ACL", "SETUSER", "app", "on", ">old", "~*", "&*", "+@all")
	r.write("password", "old", 0o600)
	outliveRotation(r, func() { r.write("password", "", 0o600) }, "--user=app", "--password-file=password")
}

func TestPasswordFromAPipeIsReadOnce(t *testing.T) {
	r := usedRig(t, 1)
	r.do(0, "ACL", "SETUSER", "app", "on", ">pw", "~*", "&*", "+@all")
	r.startProgram("sh", "-c", "mkfifo password; echo pw >password & exec redlock doctor --user=app --password-file=password").exits(0)
}

func TestJobOutlivesTheRotationOfItsCertificate(t *testing.T) {
	r := usedRig(t, 1)
	nodes := "--nodes=" + serveTLS(r, r.Node(0).Addr())
	r.startProgram("cp", "cert.pem", "ca.pem").exits(0)
	outliveRotation(r, func() { newCertificate(r) }, nodes, "--tls-ca=ca.pem", "--tls-server-name=node.test", "--tls-cert=cert.pem", "--tls-key=key.pem")
}

func TestPasswordIsNeverPrinted(t *testing.T) {
	r := embeddedRig(t)
	url := "redis://:s3cret@" + r.Node(0).Addr()
	r = r.with("REDLOCK_PASSWORD=s3cret", "REDLOCK_NODES="+url)
	for line, status := range map[string]int{
		"--help":                                         0,
		"run --help --nodes URL":                         0,
		"completion zsh":                                 0,
		"__complete status --nodes URL x":                0,
		"run --verbose x -- true":                        69,
		"URL doctor":                                     64,
		"doctor --nodes URL URL":                         64,
		"doctor --ttl URL":                               64,
		"doctor -ps3cret":                                64,
		"doctor --password=s3cret":                       64,
		"doctor --password-file s3cret":                  64,
		"doctor --nodes redis://s3cret,x@::1":            64,
		"doctor --nodes redis://:s3cret/x@::1":           64,
		"doctor --nodes ::1,password=x,s3cret,ssl=True":  64,
		"doctor --nodes ::1,password=x,s3cret=,ssl=True": 64,
		"doctor --nodes redis://[::1]?password=x,s3cret&addr=[::1]:1": 64,
		"doctor --nodes password=s3cret":                              64,
		"help URL":                                                    64,
		"__complete doctor -ps3cret x":                                0,
	} {
		r.run(status, strings.Fields(strings.ReplaceAll(line, "URL", url))...).omits("s3cret")
	}
}

func TestTLSFilesAreUsed(t *testing.T) {
	r := embeddedRig(t)
	nodes := "--nodes=" + serveTLS(r, r.Node(0).Addr())
	r.run(0, "doctor", nodes, "--tls-ca=cert.pem", "--tls-server-name=node.test", "--tls-cert=cert.pem", "--tls-key=key.pem")
	r.run(69, "doctor", nodes, "--tls-ca=cert.pem", "--tls-server-name=node.test")
	r.run(69, "doctor", nodes, "--tls").prints("certificate", "--tls-ca")
}

func TestSkippingTheCertificateCheckWorksAndWarns(t *testing.T) {
	r := embeddedRig(t)
	front := serveTLS(r, r.Node(0).Addr())
	r = r.with("REDLOCK_NODES="+front, "REDLOCK_TLS_CERT=cert.pem", "REDLOCK_TLS_KEY=key.pem")
	r.run(69, "doctor").prints("certificate").omits("not checked")
	p := r.run(0, "run", "--tls-skip-verify", "x", "--", "true")
	equal(t, "warnings", strings.Count(p.stderr.String(), "certificates are not checked"), 1)
	equal(t, "stdout", p.stdout.String(), "")
	r.run(0, "doctor", "--nodes=rediss://"+front+"?ssl_cert_reqs=none").says("certificates are not checked")
}

// newCertificate writes cert.pem and key.pem.
func newCertificate(r *rig) tls.Certificate {
	public, private, err := ed25519.GenerateKey(nil)
	must(r.t, err)
	template := &x509.Certificate{DNSNames: []string{"node.test"}, NotAfter: time.Now().Add(time.Hour)}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	must(r.t, err)
	key, err := x509.MarshalPKCS8PrivateKey(private)
	must(r.t, err)
	r.write("cert.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate})), 0o600)
	r.write("key.pem", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})), 0o600)
	return tls.Certificate{Certificate: [][]byte{certificate}, PrivateKey: private}
}

// serveTLS fronts a node with a listener that has a new certificate, and demands the one that is in cert.pem at the time.
func serveTLS(r *rig, node string) string {
	listener, err := tls.Listen("tcp", "127.0.0.1:0", &tls.Config{
		Certificates: []tls.Certificate{newCertificate(r)},
		ClientAuth:   tls.RequireAnyClientCert,
		VerifyConnection: func(state tls.ConnectionState) error {
			file, err := os.ReadFile(filepath.Join(r.dir, "cert.pem"))
			if block, _ := pem.Decode(file); block == nil || !bytes.Equal(block.Bytes, state.PeerCertificates[0].Raw) {
				return errors.Join(err, errors.New("the certificate is out of date"))
			}
			return nil
		},
	})
	must(r.t, err)
	r.t.Cleanup(func() { listener.Close() })
	go accept(listener, node, func(near net.Conn) net.Conn { return near })
	return listener.Addr().String()
}

// accept joins each connection, as wrap returns it, to a node.
func accept(listener net.Listener, node string, wrap func(net.Conn) net.Conn) {
	for near, err := listener.Accept(); err == nil; near, err = listener.Accept() {
		if far, err := net.Dial("tcp", node); err == nil {
			go relay(wrap(near), far)
			go relay(far, near)
		}
	}
}

func relay(to, from net.Conn) {
	defer to.Close()
	_, _ = io.Copy(to, from) // Either side may hang up.
}
