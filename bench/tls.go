package main

// TLS ports on running servers, under a certificate made for the turn.

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"time"

	"github.com/redlock/redlock/internal/lab/cluster"
)

// serveTLS returns the nodes' TLS addresses, and a config that trusts them.
func serveTLS(c *cluster.Cluster) (nodes []string, trust *tls.Config, err error) {
	dir, err := os.MkdirTemp("", "redlock-bench-")
	if err != nil {
		return nil, nil, err
	}
	defer os.RemoveAll(dir)
	file := filepath.Join(dir, "node.pem")
	if trust, err = writeCertificate(file); err != nil {
		return nil, nil, err
	}
	for i := range c.Len() {
		free, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return nil, nil, err
		}
		free.Close()
		_, port, _ := net.SplitHostPort(free.Addr().String())
		for _, setting := range [][2]string{
			{"tls-cert-file", file}, {"tls-key-file", file}, {"tls-auth-clients", "no"}, {"tls-port", port},
		} {
			if _, err := c.Node(i).Do("CONFIG", "SET", setting[0], setting[1]); err != nil {
				return nil, nil, fmt.Errorf("turn on TLS: %w", err)
			}
		}
		nodes = append(nodes, "rediss://"+free.Addr().String())
	}
	return nodes, trust, nil
}

// writeCertificate puts a self-signed certificate and its key in one file.
func writeCertificate(file string) (*tls.Config, error) {
	public, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, NotAfter: time.Now().Add(24 * time.Hour)}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	if err != nil {
		return nil, err
	}
	key, err := x509.MarshalPKCS8PrivateKey(private)
	if err != nil {
		return nil, err
	}
	text := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate})
	trust := &tls.Config{RootCAs: x509.NewCertPool()}
	trust.RootCAs.AppendCertsFromPEM(text)
	text = append(text, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})...)
	return trust, os.WriteFile(file, text, 0o600)
}
