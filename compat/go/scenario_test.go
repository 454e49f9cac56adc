// Package compat drives the official Go client against the server at NAMESRV_ADDR and BROKER_ADDR.
package compat

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/admin"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
	"github.com/apache/rocketmq-client-go/v2/rlog"
)

const (
	waitLimit      = 90 * time.Second
	requestTimeout = 20 * time.Second
)

var (
	ctx         = context.Background()
	nameServers = []string{os.Getenv("NAMESRV_ADDR")}
	everything  = consumer.MessageSelector{}
	instances   atomic.Int32
	// A consumer that asks for the last offset, as is the default, can skip a message that arrives while it starts.
	fromFirst = consumer.WithConsumeFromWhere(consumer.ConsumeFromFirstOffset)
	// The client keeps one administrator for each process.
	administrator admin.Admin
)

func TestMain(m *testing.M) {
	rlog.SetLogLevel("fatal")
	var err error
	if administrator, err = admin.NewAdmin(admin.WithResolver(primitive.NewPassthroughResolver(nameServers))); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

// A scenario is a test with a topic and a group of its own, and a producer.
type scenario struct {
	*testing.T
	topic, group string
	producer     rocketmq.Producer
}

// newScenario creates the topic with that many queues, or not at all for 0.
func newScenario(t *testing.T, queues int, options ...producer.Option) *scenario {
	t.Parallel()
	s := &scenario{T: t, topic: t.Name(), group: t.Name() + "-group"}
	if queues > 0 {
		s.createTopic(s.topic, queues)
	}
	var err error
	s.producer, err = rocketmq.NewProducer(append(s.producerOptions(), options...)...)
	s.must(err)
	s.start(s.producer)
	return s
}

func (s *scenario) producerOptions() []producer.Option {
	return []producer.Option{producer.WithNameServer(nameServers), producer.WithGroupName(s.topic + "-senders"),
		producer.WithInstanceName(newInstance()), producer.WithSendMsgTimeout(requestTimeout)}
}

func (s *scenario) consumerOptions() []consumer.Option {
	return []consumer.Option{consumer.WithNameServer(nameServers), consumer.WithGroupName(s.group),
		consumer.WithInstance(newInstance()), consumer.WithRebalanceLockInterval(time.Second)}
}

func newInstance() string {
	return fmt.Sprint("client-", instances.Add(1))
}

func (s *scenario) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s *scenario) equal(want, got any) {
	s.Helper()
	if fmt.Sprintf("%#v", want) != fmt.Sprintf("%#v", got) {
		s.Fatalf("want %.500s, got %.500s", fmt.Sprint(want), fmt.Sprint(got))
	}
}

func (s *scenario) eventually(what string, holds func() bool) {
	s.Helper()
	for deadline := time.Now().Add(waitLimit); !holds(); time.Sleep(100 * time.Millisecond) {
		if time.Now().After(deadline) {
			s.Fatal("gave up waiting for ", what)
		}
	}
}

type client interface {
	Start() error
	Shutdown() error
}

func (s *scenario) start(c client) {
	s.Helper()
	s.must(c.Start())
	s.Cleanup(func() { s.must(c.Shutdown()) })
}

func (s *scenario) createTopic(name string, queues int) {
	// The client allows this request 5 s, whatever it is told.
	s.eventually("the topic "+name, func() bool {
		return administrator.CreateTopic(ctx, admin.WithTopicCreate(name),
			admin.WithBrokerAddrCreate(os.Getenv("BROKER_ADDR")),
			admin.WithReadQueueNums(queues), admin.WithWriteQueueNums(queues)) == nil
	})
	s.awaitRoute(name)
}

func (s *scenario) awaitRoute(name string) {
	s.eventually("a route to "+name, func() bool {
		_, err := administrator.FetchPublishMessageQueues(ctx, name)
		return err == nil
	})
}

func (s *scenario) queue(id int) *primitive.MessageQueue {
	return &primitive.MessageQueue{Topic: s.topic, BrokerName: "broker-a", QueueId: id}
}

func (s *scenario) message(body string) *primitive.Message {
	return primitive.NewMessage(s.topic, []byte(body))
}

func (s *scenario) send(messages ...*primitive.Message) *primitive.SendResult {
	s.Helper()
	result, err := s.producer.SendSync(ctx, messages...)
	s.must(err)
	s.equal(primitive.SendOK, result.Status)
	return result
}

// sendNumbered sends that many messages, to each of the topic's queues in turn, and returns their bodies.
func (s *scenario) sendNumbered(prefix string, count int) (bodies []string) {
	for i := 0; i < count; i++ {
		bodies = append(bodies, fmt.Sprint(prefix, i))
		s.send(s.message(bodies[i]))
	}
	return bodies
}

// An inbox is a push consumer, and what it was given.
type inbox struct {
	rocketmq.PushConsumer
	s        *scenario
	mutex    sync.Mutex
	messages []*primitive.MessageExt
}

// consume starts a member of the group. It fails each message as often as the message's property "failures" says.
func (s *scenario) consume(selector consumer.MessageSelector, options ...consumer.Option) *inbox {
	member, err := rocketmq.NewPushConsumer(append(s.consumerOptions(), options...)...)
	s.must(err)
	in := &inbox{PushConsumer: member, s: s}
	s.must(member.Subscribe(s.topic, selector, in.receive))
	s.start(member)
	return in
}

func (in *inbox) receive(_ context.Context, one ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
	in.mutex.Lock()
	defer in.mutex.Unlock()
	in.messages = append(in.messages, one[0])
	if failures, _ := strconv.Atoi(one[0].GetProperty("failures")); int(one[0].ReconsumeTimes) < failures {
		return consumer.ConsumeRetryLater, nil
	}
	return consumer.ConsumeSuccess, nil
}

// await returns all that has come, once that is at least count messages.
func (in *inbox) await(count int) (messages []*primitive.MessageExt) {
	in.s.Helper()
	in.s.eventually(fmt.Sprint(count, " messages"), func() bool {
		in.mutex.Lock()
		defer in.mutex.Unlock()
		messages = slices.Clone(in.messages)
		return len(messages) >= count
	})
	return messages
}

// expect waits for these bodies and no others, in any order.
func (in *inbox) expect(want ...string) {
	in.s.Helper()
	in.s.equal(sorted(want), sorted(bodies(in.await(len(want)))))
}

func bodies(messages []*primitive.MessageExt) (all []string) {
	for _, message := range messages {
		all = append(all, string(message.Body))
	}
	return all
}

func sorted(texts []string) []string {
	texts = slices.Clone(texts)
	slices.Sort(texts)
	return texts
}
