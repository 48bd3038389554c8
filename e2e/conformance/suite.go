// The specs of test/e2e/network, without the cloud set-up of Kubernetes' own entry point.
// As `suite kubelet ...`, it serves the two requests that the API server passes to a kubelet.
package main

import (
	"flag"
	"io"
	"log"
	"math/rand"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/onsi/ginkgo"
	"github.com/onsi/ginkgo/reporters"
	"github.com/onsi/gomega"

	"k8s.io/apimachinery/pkg/types"
	protocols "k8s.io/apimachinery/pkg/util/remotecommand"
	client "k8s.io/client-go/tools/remotecommand"
	"k8s.io/kubernetes/pkg/kubelet/cri/streaming/remotecommand"
	"k8s.io/kubernetes/test/e2e/framework"
	_ "k8s.io/kubernetes/test/e2e/network"
	"k8s.io/utils/exec"
)

func main() {
	if len(os.Args) == 5 && os.Args[1] == "kubelet" {
		log.Fatal(http.ListenAndServeTLS("127.0.0.1:10250", os.Args[2], os.Args[3], pods(os.Args[4])))
	}
	rand.Seed(time.Now().UnixNano()) // or each run would ask for the same namespace
	framework.RegisterCommonFlags(flag.CommandLine)
	framework.RegisterClusterFlags(flag.CommandLine)
	cloud := flag.String("cloud", "skeleton", "what to tell a spec that asks which cloud this is")
	report := flag.String("report", os.DevNull, "where to write the results, as JUnit XML")
	flag.Parse()
	framework.AfterReadingAllFlags(&framework.TestContext)
	// Only the name: the provider itself stays the one that does nothing.
	framework.TestContext.Provider = *cloud
	gomega.RegisterFailHandler(framework.Fail)
	junit := []ginkgo.Reporter{reporters.NewJUnitReporter(*report)}
	if !ginkgo.RunSpecsWithDefaultAndCustomReporters(verdict{}, "sig-network", junit) {
		os.Exit(1)
	}
}

type verdict struct{}

func (verdict) Fail() {}

// A folder with one for each pod, at NAMESPACE/NAME, that holds its `log` and its script `enter`.
type pods string

func (root pods) ServeHTTP(reply http.ResponseWriter, request *http.Request) {
	path := strings.Split(request.URL.Path, "/") // "/VERB/NAMESPACE/NAME/CONTAINER"
	pod := filepath.Join(string(root), path[2], path[3])
	if path[1] == "containerLogs" {
		http.ServeFile(reply, request, filepath.Join(pod, "log"))
		return
	}
	streams, err := remotecommand.NewOptions(request)
	if err != nil {
		http.Error(reply, err.Error(), http.StatusBadRequest)
		return
	}
	remotecommand.ServeExec(reply, request, root, pod, "", "", request.URL.Query()["command"],
		streams, time.Hour, time.Minute, protocols.SupportedStreamingProtocols)
}

func (pods) ExecInContainer(pod string, _ types.UID, _ string, words []string, _ io.Reader,
	stdout, stderr io.WriteCloser, _ bool, _ <-chan client.TerminalSize, _ time.Duration) error {
	for i, word := range words {
		words[i] = strings.ReplaceAll(word, "/agnhost ", filepath.Dir(os.Args[0])+"/agnhost ")
	}
	command := exec.New().Command("/bin/sh", append([]string{filepath.Join(pod, "enter")}, words...)...)
	command.SetStdout(stdout)
	command.SetStderr(stderr)
	return command.Run()
}
